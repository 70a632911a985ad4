#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "io/file_kind.h"
#include "io/file_version.h"

namespace graft {

/// A model in a package.
struct Component {
  /// That of its folder, if it is the folder's `model.onnx` or its only model; or else its path
  /// without the extension.
  std::string name;
  /// Like every file here, it is named from the package's root and with `/`, as configs name it.
  std::string file;
};

/// A folder of models and the files that go with them.
class Package {
 public:
  /// Lists the folder, following symbolic links and leaving out the folders in `excluded`.
  /// Throws if it holds no model.
  explicit Package(std::filesystem::path root,
                   const std::vector<std::filesystem::path>& excluded = {});

  const std::filesystem::path& root() const { return root_; }
  const std::set<std::string>& files() const { return files_; }
  const std::vector<Component>& components() const { return components_; }

  /// Whether the listing came across this real path, and left it out.
  bool left_out(const std::filesystem::path& folder) const { return left_out_.contains(folder); }

  /// Throws if one of `files()` is no longer as it was when the folder was listed.
  void require_unchanged(const std::string& file) const;

  /// The model in `configured_file`, if that is not empty; or else the only one, the one called
  /// "decoder" or "model", or the only one of `decoder_variants()`. Null if there is none.
  const Component* decoder(const std::string& configured_file) const;

  /// Optimum exports a decoder up to three times: without a cache, with one, and with both.
  std::vector<const Component*> decoder_variants() const;

  bool is_encoder_decoder() const;

  /// By name or file. Null if there is none.
  const Component* find(const std::string& name) const;
  std::vector<std::string> names() const;

 private:
  std::filesystem::path root_;
  std::set<std::filesystem::path> left_out_;
  std::set<std::string> files_;
  std::vector<Component> components_;
  std::map<std::string, FileVersion> versions_;
};

/// The name that a file has in the package at `root`.
std::string name_within(const std::filesystem::path& root, const std::filesystem::path& file);

/// The data files of one model.
std::set<std::string> data_of(const std::filesystem::path& root,
                              const std::filesystem::path& model);

/// Those data files of the models `replaced` that no other model under `root` needs.
std::set<std::string> data_only_of(const std::filesystem::path& root,
                                   const std::set<std::string>& replaced);

}  // namespace graft
