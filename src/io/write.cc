#include "graft/io.h"
#include "io/model_output.h"

namespace graft {

WriteResult write_model(const Model& model, const std::string& path, const WriteOptions& options) {
  ModelOutput output(path);
  output.stage(model, options);
  return output.publish();
}

}  // namespace graft
