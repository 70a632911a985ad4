// Preloaded into graft, this counts the calls that change files and brings a fault at one of them.
//   FAULT_LOG    a file that gets the name of each call
//   FAULT_AT     the number of the call, from 1
//   FAULT        "kill", "slow", "full" (no space from then on), or the number of a signal
//   FAULT_PLAIN  if set, a file system without unnamed files, links or copying in the kernel
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum Kind { kFrees, kNeedsSpace, kAdvanced };

static atomic_int calls;

static int fails(const char* name, enum Kind kind) {
  if (kind == kAdvanced && getenv("FAULT_PLAIN")) return errno = EOPNOTSUPP;
  const int number = ++calls;
  if (getenv("FAULT_LOG")) {
    FILE* log = fopen(getenv("FAULT_LOG"), "a");
    fprintf(log, "%s\n", name);
    fclose(log);
  }
  const char* fault = getenv("FAULT");
  if (!fault || number < atoi(getenv("FAULT_AT"))) return 0;
  if (strcmp(fault, "full") == 0) return kind == kFrees ? 0 : (errno = ENOSPC);
  if (strcmp(fault, "slow") == 0) return usleep(150000);
  if (number == atoi(getenv("FAULT_AT"))) {
    kill(getpid(), strcmp(fault, "kill") == 0 ? SIGKILL : atoi(fault));
    usleep(5000);  // Lets the signal take effect here, unless graft defers it.
  }
  return 0;
}

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
#define WRAP(result, name, kind, parameters, arguments) \
  result name parameters { return fails(#name, kind) ? -1 : REAL(name) arguments; }

// clang-format off
WRAP(ssize_t, pwrite, kNeedsSpace, (int f, const void* b, size_t n, off_t o), (f, b, n, o))
WRAP(int, ftruncate, kNeedsSpace, (int f, off_t n), (f, n))
WRAP(int, fsync, kNeedsSpace, (int f), (f))
WRAP(int, mkdir, kNeedsSpace, (const char* p, mode_t m), (p, m))
WRAP(int, rename, kNeedsSpace, (const char* a, const char* b), (a, b))
WRAP(int, renameat2, kNeedsSpace, (int f, const char* a, int g, const char* b, unsigned x), (f, a, g, b, x))
WRAP(int, fallocate, kAdvanced, (int f, int m, off_t o, off_t n), (f, m, o, n))
WRAP(int, linkat, kAdvanced, (int f, const char* a, int g, const char* b, int x), (f, a, g, b, x))
WRAP(int, symlink, kAdvanced, (const char* a, const char* b), (a, b))
WRAP(ssize_t, copy_file_range, kAdvanced, (int f, off64_t* a, int g, off64_t* b, size_t n, unsigned x), (f, a, g, b, n, x))
WRAP(int, unlink, kFrees, (const char* p), (p))
WRAP(int, unlinkat, kFrees, (int f, const char* p, int x), (f, p, x))
WRAP(int, remove, kFrees, (const char* p), (p))
WRAP(int, rmdir, kFrees, (const char* p), (p))
// clang-format on

int open(const char* path, int flags, ...) {
  const int unnamed = (flags & O_TMPFILE) == O_TMPFILE;
  if (!unnamed && !(flags & O_CREAT)) return REAL(open)(path, flags);
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = va_arg(rest, mode_t);
  va_end(rest);
  return fails("open", unnamed ? kAdvanced : kNeedsSpace) ? -1 : REAL(open)(path, flags, mode);
}
