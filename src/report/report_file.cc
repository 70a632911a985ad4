#include "report/report_file.h"

#include <algorithm>
#include <tuple>

#include "base/strings.h"
#include "graft/error.h"
#include "graft/text.h"
#include "io/entries.h"
#include "io/whole_file.h"
#include "platform/file_system.h"
#include "platform/lock.h"
#include "report/render.h"

namespace graft {
namespace {

namespace fs = std::filesystem;

std::string extension_of(const fs::path& path) { return lowercase(path.extension().string()); }

bool is_earlier_report(const fs::path& path) {
  constexpr uint64_t kLargestReport = 64 << 20;
  const File file(path);
  if (file.size() > kLargestReport) return false;
  const std::string contents = file.read_all();
  const auto has = [&](std::string_view part) { return contents.find(part) != std::string::npos; };
  return extension_of(path) == ".html" ? has("<title>graft")
                                       : has("\"files_written\"") && has("\"operators_after\"");
}

}  // namespace

ReportFile::ReportFile(fs::path path) : path_(std::move(path)) {
  if (extension_of(path_) != ".json" && extension_of(path_) != ".html")
    throw UsageError(text("{}: a report must end in .json or .html", path_.string()));
  if (is_taken(path_) && fs::is_directory(path_))
    throw UsageError(text("{} is a folder", path_.string()));
  // Only trying shows whether a file can be made.
  open();
  file_->park();
  file_.reset();
}

// Missing folders are made last, as one of them may be the package that the run is about to make.
void ReportFile::open() {
  const fs::path place = real_place(path_);
  fs::path folder = place.parent_path();
  while (!id_of_entry(folder) && folder.has_relative_path()) folder = folder.parent_path();
  // A name that the file system refuses shows only in a folder that exists.
  for (const fs::path& part : place.lexically_relative(folder)) {
    std::error_code error;
    std::ignore = fs::symlink_status(folder / part, error);
    if (error == std::errc::filename_too_long) throw_system_error(path_, "create it", error);
  }
  file_.emplace(path_, hidden_sibling(folder / path_.filename()));
}

void ReportFile::keep_clear_of(const std::vector<fs::path>& read,
                               const std::vector<fs::path>& written) const {
  const Entry entry = entry_at(path_);
  const fs::path place = real_place(path_);
  const auto refuse = [&](const char* role, const fs::path& file) {
    throw UsageError(text("{}: the report would take the place of {}, which this run {}",
                          path_.string(), file.string(), role),
                     "choose another name for the report");
  };
  for (const fs::path& file : read)
    if (entries_behind(file).contains(entry) && !is_earlier_report(file)) refuse("reads", file);
  for (const fs::path& file : written) {
    const auto is_its_source = [&](const fs::path& source) {
      return source.filename() == file.filename() && is_earlier_report(source);
    };
    if (entry_at(file) == entry ? std::ranges::none_of(read, is_its_source)
                                : is_within(place, real_place(file)))
      refuse("writes", file);
    // The folder of a package has files below it, and is the one path that may hold the report.
    const auto is_below = [&](const fs::path& other) {
      return &other != &file && is_within(real_place(file), real_place(other));
    };
    if (is_within(real_place(file), place.parent_path()) && !fs::is_directory(file) &&
        std::ranges::none_of(written, is_below))
      refuse("writes", file);
  }
}

std::string ReportFile::render(const Report& report) const {
  return extension_of(path_) == ".html" ? to_html(report) : to_json(report);
}

void ReportFile::stage(const Report& report) {
  staged_text_ = render(report);
  Extents contents;
  contents.append(staged_text_);
  open();
  fill(*file_, contents, is_taken(path_));
}

void ReportFile::publish(const Report& report) {
  NewFolders folders;
  folders.create_for(path_);
  const FileLock lock(lock_for_output(path_), {});
  // Another run with the same report may have taken the staged one for a leftover.
  if (render(report) != staged_text_ || file_->is_lost()) stage(report);
  file_->publish();
  remove_leftovers(path_);
}

}  // namespace graft
