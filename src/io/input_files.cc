#include "io/input_files.h"

#include "graft/error.h"
#include "graft/text.h"
#include "io/entries.h"
#include "platform/cleanup.h"

namespace graft {

namespace fs = std::filesystem;

bool replaces_input(const Model& model, const fs::path& output) {
  if (!model.file) return false;
  const Entry replaced = entry_at(output);
  // Through a link from another folder, the input would look for the new data in that folder.
  return entry_at(model.file->path()).folder == replaced.folder &&
         entries_behind(model.file->path()).contains(replaced);
}

ReusedFiles reusable_files(const Model& model, const fs::path& output) {
  const fs::path folder = real_place(output).parent_path();
  const fs::path spelled = fs::absolute(output).lexically_normal().parent_path();
  ReusedFiles reused;
  for (const auto& file : model.data_files) {
    const fs::path path = fs::absolute(file->path());
    if (const fs::path real = real_folder(path); is_within(folder, real)) {
      const fs::path location = real.lexically_relative(folder);
      // A killed run left such a file, and a later one removes it.
      if (!passes_hidden_sibling(location)) reused[file.get()] = location.generic_string();
    } else if (!is_within(spelled, path.lexically_normal()) &&
               !is_within(folder, real_place(path))) {
      throw UsageError(text("{}: reuse_weights cannot refer to {}, which is outside its folder",
                            output.string(), file->path().string()),
                       "put the output beside the input");
    }
  }
  return reused;
}

void protect_input(const Model& model, const std::vector<fs::path>& outputs,
                   const ReusedFiles& reused) {
  const bool in_place = replaces_input(model, outputs.front());
  std::set<Entry> needed;
  if (model.file && !in_place) needed = entries_behind(model.file->path());
  for (const auto& file : model.data_files)
    if (!in_place || reused.contains(file.get())) needed.merge(entries_behind(file->path()));
  for (const fs::path& output : outputs)
    if (needed.contains(entry_at(output)))
      throw Error(text("{}: writing it would destroy a file that the input needs", output.string()),
                  "choose another name for the output");
}

void require_still_there(const ReusedFiles& reused, const fs::path& output) {
  for (const auto& [file, location] : reused)
    if (!file->is_at(output.parent_path() / location))
      throw Error(text("{}: it was replaced during the run, so its weights cannot be reused",
                       file->path().string()),
                  "run the command again");
}

}  // namespace graft
