#pragma once

#include <onnx/onnx_pb.h>

#include <functional>
#include <memory>
#include <string>
#include <unordered_map>

#include "graft/io.h"
#include "io/external_data.h"
#include "io/wire.h"

// Conversion between the IR and ONNX's protobuf messages. Including this is slow to compile.
namespace graft {

/// Where the bytes of a `TensorProto` may be, besides in it.
struct TensorSources {
  const wire::Blobs& blobs;
  DataFiles& data_files;
};

/// Consumes `proto`. `what` names the tensor in errors.
Tensor tensor_from_proto(onnx::TensorProto& proto, const TensorSources& sources,
                         const std::string& what);

/// Fills in everything but the name and the elements.
void describe_tensor(const Tensor& tensor, onnx::TensorProto& proto);
/// Puts the elements in `proto`, encoded as they came.
void embed_elements(const Tensor& tensor, onnx::TensorProto& proto);

Type type_from_proto(const onnx::TypeProto& proto);
void type_to_proto(const Type& type, onnx::TypeProto& proto);

/// A model has few types and many values, which can share their symbols.
class DeclaredTypes {
 public:
  /// `declaration` is a serialized `ValueInfoProto` without a name.
  const Type& of(const std::string& declaration);
  /// Null unless `of` has been asked about it.
  const Type* find(std::string_view declaration) const;

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  std::unordered_map<std::string, Type, Hash, std::equal_to<>> types_;
};

/// Visits every `TensorProto`, nested graphs included.
using VisitTensor = std::function<void(onnx::TensorProto&)>;
void for_each_tensor(onnx::AttributeProto& attribute, const VisitTensor& visit);
void for_each_tensor(onnx::GraphProto& graph, const VisitTensor& visit);

/// Drops each node and initializer that repeats an earlier one of its graph, names included.
void drop_duplicates(onnx::ModelProto& proto, const TensorSources& sources,
                     const ReadOptions& options);

/// Consumes `proto`, whose main graph also has what is in `bulk`.
std::unique_ptr<Model> model_from_proto(onnx::ModelProto& proto, const wire::Bulk& bulk,
                                        const TensorSources& sources);

/// Gives a described and named tensor its elements, or a reference to them.
using PlaceTensor = std::function<void(const Tensor&, onnx::TensorProto&, bool in_attribute)>;

/// A serialized `ModelProto`, which may be over protobuf's limit.
std::string encode_model(const Model& model, const PlaceTensor& place);
/// With every tensor inline.
void attribute_to_proto(const Attribute& attribute, onnx::AttributeProto& proto);

/// Training information is carried unread, but its external tensors have to move with the rest.
/// In between, the location of each is the path of one of the model's data files.
void resolve_training_data(onnx::ModelProto& proto, const TensorSources& sources);
void place_training_data(const Model& model, const PlaceTensor& place, onnx::ModelProto& proto);

/// Makes `proto` external.
void refer_to(const std::string& location, uint64_t offset, uint64_t length,
              onnx::TensorProto& proto);

/// ONNX's text syntax. Printing fails if the text would not read back as the
/// same graph, and adds a warning if it only loses annotations.
void parse_text(std::string_view source, onnx::ModelProto& proto);
std::string print_text(const std::string& serialized, std::vector<std::string>& warnings);

}  // namespace graft
