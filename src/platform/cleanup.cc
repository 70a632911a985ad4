#include "platform/cleanup.h"

#include <algorithm>
#include <map>
#include <random>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "base/strings.h"
#include "graft/format.h"
#include "platform/file_system.h"
#include "platform/signals.h"

namespace graft {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kHiddenPrefix = ".graft-";

struct Temporaries {
  std::recursive_mutex mutex;
  /// Newest first, so that a folder comes after what is in it.
  std::map<uint64_t, const Temporary*, std::greater<>> live;
  uint64_t next_serial = 0;
  bool watcher_is_wanted = false;
};

// Never destroyed: a signal may come while the process exits.
Temporaries& temporaries() {
  static auto* const all = new Temporaries;
  return *all;
}

void remove_temporaries_for_good() {
  // Never unlocked, so that no other thread makes or publishes anything more.
  temporaries().mutex.lock();
  for (const auto& [serial, temporary] : temporaries().live) temporary->remove();
}

// A hash, since the name itself may be as long as a name can be. It is FNV-1a, which unlike
// std::hash is the same in every build.
std::string hidden_stem_for(std::string_view name) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char c : name) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
  return text("{}{:016x}", kHiddenPrefix, hash);
}

std::string hidden_prefix_for(const fs::path& destination) {
  return hidden_stem_for(destination.filename().string()) + "-";
}

}  // namespace

Temporary::Temporary(fs::path path, Removal removal) : path_(std::move(path)), removal_(removal) {
  const auto lock = defer_signals();
  serial_ = temporaries().next_serial++;
  temporaries().live[serial_] = this;
}

Temporary::~Temporary() {
  const auto lock = defer_signals();
  if (temporaries().live.erase(serial_)) remove();
}

void Temporary::create_folder() {
  const auto lock = defer_signals();
  create_new_folder(path_);
  // Until it is claimed, another run can take it for a leftover and remove it.
  for (claim_ = claim(path_); !claim_; claim_ = claim(path_)) {
    std::this_thread::yield();
    if (!id_of_entry(path_)) create_new_folder(path_);
  }
}

void Temporary::keep() {
  const auto lock = defer_signals();
  temporaries().live.erase(serial_);
}

void Temporary::remove() const {
  if (removal_ == Removal::if_empty) {
    std::ignore = remove_folder_if_empty(path_);
    return;
  }
  // After a signal, another thread may still be adding files.
  constexpr int kAttempts = 8;
  std::error_code error;
  for (int attempt = 0; attempt < kAttempts && (attempt == 0 || error); ++attempt)
    fs::remove_all(path_, error);
}

NewFolders::~NewFolders() {
  while (!created_.empty()) created_.pop_back();
}

void NewFolders::create_for(const fs::path& file) {
  fs::path folder;
  for (const fs::path& part : file.parent_path()) {
    folder /= part;
    std::error_code error;
    if (fs::is_directory(folder, error)) continue;
    const auto lock = defer_signals();
    created_.emplace_back(folder, Temporary::Removal::if_empty);
    fs::create_directory(folder, error);
    if (error) throw_system_error(folder, "create the folder", error);
  }
}

fs::path hidden_sibling(const fs::path& destination) {
  std::random_device random;
  return destination.parent_path() /
         text("{}{:08x}{:08x}", hidden_prefix_for(destination), random(), random());
}

bool is_hidden_sibling(const fs::path& path) {
  return path.filename().string().starts_with(kHiddenPrefix);
}

bool passes_hidden_sibling(const fs::path& path) {
  return std::ranges::any_of(path, is_hidden_sibling);
}

fs::path lock_for_output(const fs::path& output) {
  // A file system may ignore case.
  return output.parent_path() / (hidden_stem_for(lowercase(output.filename().string())) + ".lock");
}

fs::path lock_for_folder(const fs::path& folder) { return folder / text("{}lock", kHiddenPrefix); }

std::vector<fs::path> leftovers_of(const fs::path& destination) {
  const std::string prefix = hidden_prefix_for(destination);
  std::vector<fs::path> leftovers;
  std::error_code error;
  for (fs::directory_iterator at(fs::absolute(destination).parent_path(), error), end; at != end;
       at.increment(error))
    if (at->path().filename().string().starts_with(prefix) && !is_claimed(at->path()))
      leftovers.push_back(at->path());
  return leftovers;
}

void remove_leftovers(const fs::path& destination,
                      const std::function<bool(const fs::path&)>& is_needed) {
  std::error_code error;
  for (const fs::path& path : leftovers_of(destination))
    if (const auto ours = claim(path); ours && !(is_needed && is_needed(path)))
      fs::remove_all(path, error);
}

void remove_temporaries_on_signals() { temporaries().watcher_is_wanted = true; }

std::unique_lock<std::recursive_mutex> defer_signals() {
  std::unique_lock lock(temporaries().mutex);
  // Not before it is needed: a second thread slows every allocation down.
  if (std::exchange(temporaries().watcher_is_wanted, false))
    before_ending_on_request(remove_temporaries_for_good);
  return lock;
}

}  // namespace graft
