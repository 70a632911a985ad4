#include "io/other_models.h"

#include <algorithm>
#include <array>

#include "graft/error.h"
#include "graft/format.h"
#include "io/file_kind.h"
#include "io/proto.h"
#include "platform/cleanup.h"
#include "platform/file_system.h"

namespace graft {
namespace {

namespace fs = std::filesystem;

// Writers put the IR version first, and then a name, the graph or the opsets.
bool starts_like_model(const File& file) {
  constexpr std::string_view kSecondTags = "\x12\x1a\x22\x28\x32\x3a\x42";
  std::array<char, 3> start{};
  if (file.size() < start.size()) return false;
  file.read(0, start);
  return start[0] == '\x08' && kSecondTags.find(start[2]) != std::string_view::npos;
}

std::set<std::string> locations_named_by(const fs::path& model) {
  const auto file = std::make_shared<const File>(model);
  if (is_text_model(model)) {
    const std::string source = file->read_all();
    if (source.find("location") == std::string::npos) return {};
    onnx::ModelProto proto;
    parse_text(source, proto);
    return wire::external_locations(proto.SerializeAsString());
  }
  if (!is_model_file(model) && !starts_like_model(*file)) return {};
  wire::Blobs unread;
  return wire::external_locations(wire::read_without_weights(file, unread));
}

}  // namespace

std::vector<fs::path> data_named_by(const fs::path& model) {
  try {
    std::vector<fs::path> files;
    for (const std::string& location : locations_named_by(model))
      if (!location.empty()) files.push_back(model.parent_path() / location);
    return files;
  } catch (const Error&) {
    return {};
  }
}

OtherModels::OtherModels(const std::vector<fs::path>& own) {
  for (const fs::path& model : own) {
    own_.insert(entry_at(model));
    own_places_.insert(real_place(model));
  }
}

void OtherModels::consider(const fs::path& model) {
  if (!considered_.insert(model).second || own_places_.contains(model) ||
      std::ranges::any_of(entries_behind(model),
                          [&](const Entry& entry) { return own_.contains(entry); }))
    return;
  for (const fs::path& data : data_named_by(model))
    for (const Entry& entry : entries_behind(data)) readers_.try_emplace(entry, model);
}

const fs::path* OtherModels::reader_of(const fs::path& file) {
  const fs::path place = real_place(file);
  fs::path folder = place.parent_path();
  // Only a file that exists can be lost, and is worth the longer search.
  const bool exists = id_of_entry(place).has_value();
  search(folder, exists ? Search::every_file : Search::by_name);
  while (exists && folder.has_relative_path()) {
    folder = folder.parent_path();
    search(folder, Search::by_name);
  }
  const auto found = readers_.find(entry_at(place));
  return found == readers_.end() ? nullptr : &found->second;
}

void OtherModels::require_no_reader(const fs::path& file) {
  if (const fs::path* reader = reader_of(file))
    throw Error(text("{}: writing it would break {}, which reads its weights from it",
                     file.string(), reader->string()),
                "write somewhere else, or move that model and its data away");
}

void OtherModels::search(const fs::path& folder, Search how) {
  if (!searched_.emplace(folder, how).second) return;
  std::error_code error;
  for (fs::directory_iterator at(folder, error), end; at != end; at.increment(error)) {
    const bool is_likely =
        lowercase(at->path().filename().string()).find(".onnx") != std::string::npos;
    std::error_code unreadable;
    if ((is_likely || how == Search::every_file) && !is_hidden_sibling(at->path()) &&
        at->is_regular_file(unreadable))
      consider(at->path());
  }
}

}  // namespace graft
