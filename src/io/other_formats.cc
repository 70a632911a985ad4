#include "io/other_formats.h"

#include <algorithm>
#include <array>

#include "graft/error.h"
#include "graft/text.h"
#include "io/file_kind.h"

namespace graft {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kLfsPointer = "version https://git-lfs";
constexpr const char* kExportHint = "export the model to ONNX first";
constexpr const char* kDownloadHint = "the download may have failed; fetch the file itself";
constexpr const char* kUnpackHint = "unpack it first";

struct Signature {
  size_t offset;
  std::string_view bytes;
  const char* what;
  const char* hint;
};

constexpr std::array<Signature, 11> kSignatures = {{
    {0, kLfsPointer, "a Git LFS pointer", kFetchLfsHint},
    {0, "GGUF", "a GGUF file", kExportHint},
    {4, "ORTM", "in ONNX Runtime's .ort format", "name the .onnx file that it was converted from"},
    {4, "TFL3", "a TensorFlow Lite model", kExportHint},
    {0, "\x89HDF", "an HDF5 file", kExportHint},
    // The header's length in 64 bits, and then the header.
    {4, "\0\0\0\0{"sv, "a safetensors file", "it holds weights only; name the .onnx file"},
    {0, "PK\3\4", "a zip archive or a PyTorch checkpoint", "unpack it, or export it to ONNX"},
    {0, "\x80\2", "a Python pickle", kExportHint},
    {0, "\x80\4", "a Python pickle", kExportHint},
    {0, "\x1f\x8b", "a gzip archive", kUnpackHint},
    {257, "ustar", "a tar archive", kUnpackHint},
}};

std::string first_bytes(const File& file) {
  std::string head(std::min<uint64_t>(file.size(), 512), '\0');
  file.read(0, head);
  return head;
}

[[noreturn]] void refuse_format(std::string_view what, const char* hint) {
  throw Error(text("it is {}, not an ONNX model", what), hint);
}

}  // namespace

bool is_lfs_pointer(const File& file) { return first_bytes(file).starts_with(kLfsPointer); }

void refuse_other_format(const File& file) {
  const std::string head = first_bytes(file);
  for (const auto& [offset, bytes, what, hint] : kSignatures)
    if (offset < head.size() && head.compare(offset, bytes.size(), bytes) == 0)
      refuse_format(what, hint);

  const std::string words = lowercase(trimmed(head));
  if (words.find("<!doctype html") != std::string::npos || words.find("<html") != std::string::npos)
    refuse_format("an HTML page", kDownloadHint);
  if (words.starts_with("<?xml")) refuse_format("an XML document", kDownloadHint);
  if (words.starts_with('{')) refuse_format("a JSON document", "name the .onnx file");

  // A binary model starts with its IR version, which is field 1.
  if (is_text_model(file.path()) && head.starts_with('\x08'))
    throw Error("it is a binary file, though named .onnxtxt", "give it the extension .onnx");
  if (!is_text_model(file.path()) && words.find("ir_version") != std::string::npos)
    throw Error("it is text, though not named .onnxtxt", "give it the extension .onnxtxt");
}

}  // namespace graft
