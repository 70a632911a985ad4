// A program written against the headers of the release. See README.md before changing any of it.
#include "check.h"

int main(int argc, char** argv) {
  CHECK(argc == 2);
  check_models();
  check_applying(argv[1]);
  check_surgeons(argv[1]);
  std::puts("all holds");
}
