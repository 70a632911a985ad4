#include <fmt/core.h>

#include "cli/allocator.h"
#include "cli/arguments.h"
#include "graft/error.h"
#include "platform/cleanup.h"
#include "platform/signals.h"

namespace {

int fail(int status, const char* message, const std::string& hint) {
  std::fprintf(stderr, "error: %s\n", message);
  if (!hint.empty()) std::fprintf(stderr, "  hint: %s\n", hint.c_str());
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  using namespace graft;
  survive_file_size_limit();
  remove_temporaries_on_signals();
  cli::tune_allocator();
  try {
    return cli::dispatch(
        {{"apply", "Rewrite a model with surgeons or for an execution provider",
          cli::apply_command},
         {"simplify", "Make a model smaller and plainer, with the same results",
          cli::simplify_command},
         {"extract", "Cut out the part of a model between named values", cli::extract_command},
         {"capture", "Export a Hugging Face model and make it ready for a target", nullptr},
         {"capture-onnx-graph", "The same, under Olive's name", nullptr},
         {"verify", "Check that two models compute the same", nullptr},
         {"compare", "Measure the size, quality and speed of models side by side", nullptr},
         {"inspect", "Describe a model, or what differs between two", cli::inspect_command},
         {"list", "List the surgeons, their options and the targets", cli::list_command}},
        {argv + 1, argv + argc});
  } catch (const UsageError& error) {
    return fail(2, error.what(), error.hint());
  } catch (const VerificationFailed& error) {
    return fail(3, error.what(), error.hint());
  } catch (const VerificationNotRun& error) {
    return fail(4, error.what(), error.hint());
  } catch (const Error& error) {
    return fail(1, error.what(), error.hint());
  } catch (const std::bad_alloc&) {
    return fail(1, "out of memory", {});
  } catch (const std::exception& error) {
    return fail(1, error.what(), {});
  }
}
