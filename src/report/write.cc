#include "base/strings.h"
#include "graft/error.h"
#include "graft/text.h"
#include "io/whole_file.h"
#include "report/render.h"

namespace graft {
namespace {

std::string extension_of(const std::filesystem::path& path) {
  return lowercase(path.extension().string());
}

}  // namespace

void check_report_path(const std::filesystem::path& path) {
  if (extension_of(path) != ".json" && extension_of(path) != ".html")
    throw UsageError(text("{}: a report must end in .json or .html", path.string()));
  if (std::filesystem::is_directory(path)) throw UsageError(text("{} is a folder", path.string()));
}

void write_report(const Report& report, const std::filesystem::path& path) {
  check_report_path(path);
  write_file(path, extension_of(path) == ".html" ? to_html(report) : to_json(report));
}

}  // namespace graft
