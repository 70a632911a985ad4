#include "platform/cleanup.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <map>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include "graft/format.h"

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

std::array<int, 2> signal_pipe;

// A handler may do next to nothing, so a thread does the removing.
void forward_signal(int number) {
  const int saved = errno;
  [[maybe_unused]] const ssize_t sent = ::write(signal_pipe[1], &number, sizeof number);
  errno = saved;
}

void await_signal() {
  int number = 0;
  while (::read(signal_pipe[0], &number, sizeof number) != sizeof number) continue;
  const auto until_the_end = defer_signals();
  for (const auto& [serial, temporary] : temporaries().live) temporary->remove();
  std::signal(number, SIG_DFL);
  std::raise(number);
}

void start_watcher() {
  if (::pipe(signal_pipe.data()) != 0) throw_system_error("a pipe", "create it");
  for (const int fd : signal_pipe) ::fcntl(fd, F_SETFD, FD_CLOEXEC);
  std::thread(await_signal).detach();
  // One that is ignored, as under nohup, stays ignored.
  for (const int number : {SIGINT, SIGTERM, SIGHUP})
    if (std::signal(number, forward_signal) == SIG_IGN) std::signal(number, SIG_IGN);
}

// A hash, since the name itself may be as long as a name can be. It is FNV-1a, which unlike
// std::hash is the same in every build.
std::string hidden_prefix_for(const fs::path& destination) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char c : destination.filename().string())
    hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
  return text("{}{:016x}-", kHiddenPrefix, hash);
}

std::unique_ptr<Descriptor> open_to_lock(const fs::path& path) {
  return std::make_unique<Descriptor>(
      ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
}

bool is_claimed(const fs::path& path) {
  const auto descriptor = open_to_lock(path);
  return ::flock(descriptor->get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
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
  if (::mkdir(path_.c_str(), 0777) != 0) throw_system_error(path_, "create the folder");
  claim_ = open_to_lock(path_);
  ::flock(claim_->get(), LOCK_EX | LOCK_NB);
}

void Temporary::keep() {
  const auto lock = defer_signals();
  temporaries().live.erase(serial_);
}

void Temporary::remove() const {
  if (removal_ == Removal::if_empty) {
    ::rmdir(path_.c_str());
    return;
  }
  // After a signal, another thread may still be adding files.
  constexpr int kAttempts = 8;
  std::error_code error;
  for (int attempt = 0; attempt < kAttempts && (attempt == 0 || error); ++attempt)
    fs::remove_all(path_, error);
}

fs::path hidden_sibling(const fs::path& destination) {
  std::random_device random;
  return destination.parent_path() /
         text("{}{:08x}{:08x}", hidden_prefix_for(destination), random(), random());
}

bool is_hidden_sibling(const fs::path& path) {
  return path.filename().string().starts_with(kHiddenPrefix);
}

void remove_leftovers(const fs::path& destination,
                      const std::function<bool(const fs::path&)>& is_needed) {
  const std::string prefix = hidden_prefix_for(destination);
  std::vector<fs::path> leftovers;
  std::error_code error;
  for (fs::directory_iterator at(fs::absolute(destination).parent_path(), error), end; at != end;
       at.increment(error))
    if (at->path().filename().string().starts_with(prefix)) leftovers.push_back(at->path());
  for (const fs::path& path : leftovers)
    if (!is_claimed(path) && !(is_needed && is_needed(path))) fs::remove_all(path, error);
}

void remove_temporaries_on_signals() { temporaries().watcher_is_wanted = true; }

std::unique_lock<std::recursive_mutex> defer_signals() {
  std::unique_lock lock(temporaries().mutex);
  // Not before it is needed: a second thread slows every allocation down.
  if (std::exchange(temporaries().watcher_is_wanted, false)) start_watcher();
  return lock;
}

}  // namespace graft
