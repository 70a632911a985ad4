#pragma once

// Only a program may ask for these: a library leaves signals alone.
namespace graft {

/// From now on, when the process is asked to end (SIGINT, SIGTERM, SIGHUP), `last_words` runs on
/// a thread of its own, and then the process ends as it would have. Call it once.
void before_ending_on_request(void (*last_words)());

/// From now on a limit on the size of files fails a write, instead of ending the process.
void survive_file_size_limit();

}  // namespace graft
