// Stepping over weights must give the same model as protobuf reading all of it.
#include <cstdlib>
#include <fstream>
#include <optional>

#include "graft/error.h"
#include "graft/io.h"
#include "io/wire.h"
#include "platform/cleanup.h"

namespace {

// A fuzzer seldom finds a large field by itself, so 'W', 'W' stands for one's contents. The
// lengths around it are the fuzzer's to get right or wrong.
std::string inflated(std::string_view input) {
  std::string bytes;
  for (size_t at = input.find("WW"); at != std::string_view::npos; at = input.find("WW")) {
    bytes.append(input.substr(0, at)).append(graft::wire::kLargeBytes, 'W');
    input.remove_prefix(at + 2);
  }
  return bytes.append(input);
}

template <class Read>
std::optional<std::string> outcome(Read read) {
  try {
    return graft::serialize_model(*read());
  } catch (const graft::Error&) {
    return std::nullopt;
  }
}

}  // namespace

// Protobuf's own containers are not instrumented.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" const char* __asan_default_options() { return "detect_container_overflow=0"; }

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static graft::Temporary folder(
      graft::hidden_sibling(std::filesystem::temp_directory_path() / "fuzz"));
  if (!std::filesystem::exists(folder.path())) folder.create_folder();
  const std::string bytes = inflated({data, size});
  const graft::Temporary file(folder.path() / "m.onnx");
  std::ofstream(file.path(), std::ios::binary) << bytes;

  const auto skipping = outcome([&] { return graft::read_model(file.path()); });
  // Looking for duplicates makes protobuf parse the whole tree, with none of the reader's
  // shortcuts.
  const graft::ReadOptions as_a_tree{
      .on_duplicate = [](const std::string& name, bool) { throw graft::Error(name); }};
  const auto whole = outcome([&] { return graft::parse_model(bytes, folder.path(), as_a_tree); });
  if (skipping && skipping != whole) std::abort();
  return 0;
}
