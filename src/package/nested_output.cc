#include "package/nested_output.h"

#include "graft/error.h"
#include "graft/format.h"
#include "io/other_models.h"
#include "package/file_switch.h"
#include "platform/attributes.h"
#include "platform/cleanup.h"

namespace graft {
namespace {

namespace fs = std::filesystem;

// With the folder's name in it, the note lapses when the folder is renamed into a component.
std::string note_for(const Package& package, const fs::path& output) {
  return "output " + output.lexically_relative(real_folder(package.root())).generic_string();
}

}  // namespace

bool is_own_folder_of(const Package& package, const fs::path& output) {
  return package.left_out(output) && note_on(output) != note_for(package, output);
}

void refuse_output_over_components(const Package& package, const fs::path& output) {
  if (!package.left_out(output)) return;
  const auto refuse = [&](const fs::path& file) {
    throw UsageError(text("{}: the output folder is part of the input {}, as it holds {}",
                          output.string(), package.root().string(), file.generic_string()),
                     "choose another folder, or remove this one if it is an earlier output. To "
                     "rewrite one component, give the package as the output, and --components");
  };
  for (const Component& component : package.components())
    for (const fs::path& data : data_named_by(package.root() / component.file))
      if (is_within(output, real_place(data))) refuse(real_place(data).lexically_relative(output));
  if (!is_own_folder_of(package, output)) return;
  for (const std::string& file : files_under(output))
    if (is_model_file(file) && !passes_hidden_sibling(file)) refuse(file);
}

void note_nested_output(const Package& package, const fs::path& output, const fs::path& as_given) {
  if (package.left_out(output) || is_within(real_folder(package.root()), output) ||
      !name_within(package.root(), as_given).starts_with(".."))
    set_note(output, note_for(package, output));
}

}  // namespace graft
