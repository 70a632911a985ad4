#include "io/external_data.h"

#include <cctype>
#include <charconv>

#include "base/strings.h"
#include "graft/error.h"
#include "graft/text.h"
#include "io/other_formats.h"

namespace graft {
namespace {

// 64 KiB is what Windows needs to map a range, and 256 bytes what CUDA wants of any.
uint64_t alignment_for(uint64_t byte_size) {
  if (byte_size >= 1 << 20) return 64 << 10;
  return byte_size >= 64 << 10 ? 4096 : 256;
}

std::optional<uint64_t> number_in(const std::map<std::string, std::string>& entries,
                                  const std::string& key, const std::string& what) {
  const auto found = entries.find(key);
  if (found == entries.end()) return std::nullopt;
  const std::string& digits = found->second;
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (error != std::errc() || end != digits.data() + digits.size() || number > INT64_MAX)
    throw Error(
        text("{} has the external {} {}, which is not a count of bytes", what, key, quote(digits)));
  return number;
}

}  // namespace

bool stays_inside(const std::filesystem::path& location) {
  const std::filesystem::path path = location.lexically_normal();
  return !path.empty() && path.is_relative() && *path.begin() != ".." &&
         location.string().find('\0') == std::string::npos;
}

std::shared_ptr<const Storage> DataFiles::open(const std::map<std::string, std::string>& entries,
                                               uint64_t byte_size, const std::string& what) {
  const auto location = entries.find("location");
  if (location == entries.end()) throw Error(what + " is external, but has no location");
  std::shared_ptr<const File>& file = files_[location->second];
  if (!file) file = open_file(location->second, what);

  const uint64_t offset = number_in(entries, "offset", what).value_or(0);
  if (const auto length = number_in(entries, "length", what); length && *length != byte_size)
    throw Error(text("{} needs {} bytes for its shape, but its external length is {}", what,
                     byte_size, *length));
  if (offset + byte_size > file->size() && is_lfs_pointer(*file))
    throw Error(text("{} is stored in {}, which is a Git LFS pointer", what, file->path().string()),
                kFetchLfsHint);
  if (offset + byte_size > file->size())
    throw Error(text("{} ends at byte {}, but {} has only {} bytes", what, offset + byte_size,
                     file->path().string(), file->size()),
                "the data file looks cut short; copy it again");
  return std::make_shared<FileRange>(file, offset);
}

std::shared_ptr<const File> DataFiles::open_file(const std::string& location,
                                                 const std::string& what) const {
  if (location.empty()) throw Error(what + " is external, but its location is empty");
  if (!stays_inside(location))
    throw Error(text("{} is stored at {}, which is {}", what, quote(location),
                     location.starts_with('/') ? "an absolute path" : "outside the model's folder"),
                "ONNX allows only locations within the model's folder");
  try {
    return std::make_shared<File>(folder_ / location, files_.size() <= kMostFilesKeptOpen);
  } catch (const Error& error) {
    throw Error(text("{} is stored in {}", what, printable(error.what())),
                "a model's data file has to be copied along with it");
  }
}

std::vector<std::shared_ptr<const File>> DataFiles::opened() const {
  std::vector<std::shared_ptr<const File>> files;
  files.reserve(files_.size());
  for (const auto& [location, file] : files_) files.push_back(file);
  return files;
}

DataLayout::DataLayout(std::optional<std::string> shared_location,
                       const std::vector<std::string>& reserved)
    : shared_location_(std::move(shared_location)) {
  for (const std::string& name : reserved) names_taken_[lowercase(name)] = 1;
}

DataLayout::Place DataLayout::add(const Tensor& tensor, const std::string& name) {
  const uint64_t size = tensor.byte_size();
  const auto [found, is_new] =
      placed_.try_emplace(text("{}+{}", tensor.storage()->identity(), size));
  if (!is_new) return found->second;
  if (!shared_location_) {
    files_.push_back({file_name_for(name), {}});
  } else if (files_.empty()) {
    files_.push_back({*shared_location_, {}});
  }
  Extents& contents = files_.back().contents;
  contents.append(tensor.storage(), size, alignment_for(size));
  return found->second = {files_.size() - 1, contents.list().back().offset};
}

// Portable, and distinct even where file names ignore case.
std::string DataLayout::file_name_for(const std::string& tensor_name) {
  constexpr size_t kLongestStem = 200;
  std::string stem = tensor_name.substr(0, kLongestStem);
  for (char& c : stem)
    if (!std::isalnum(static_cast<unsigned char>(c)) && c != '.' && c != '-') c = '_';
  if (stem.empty() || stem.front() == '.') stem.insert(0, "tensor");
  std::string name = stem;
  while (names_taken_[lowercase(name)]++ > 0)
    name = text("{}~{}", stem, names_taken_[lowercase(stem)]++);
  return name;
}

}  // namespace graft
