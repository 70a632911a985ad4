// What the parts of the program share. It uses nothing of graft.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>

// `stored` is the folder of stored files. Each of these writes into the working folder.
void check_models();
void check_applying(const std::string& stored);
void check_surgeons(const std::string& stored);

inline void check(bool holds, const char* claim, const char* file, int line) {
  if (holds) return;
  std::fprintf(stderr, "%s:%d: this no longer holds: %s\n", file, line, claim);
  std::exit(1);
}

#define CHECK(...) check(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)

template <class Exception, class Action>
bool throws(const Action& action) {
  try {
    action();
  } catch (const Exception&) {
    return true;
  }
  return false;
}

inline bool contains(const std::string& whole, const std::string& part) {
  return whole.find(part) != std::string::npos;
}
