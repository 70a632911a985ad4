#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "graft/options.h"

namespace graft {

/// What a surgeon does to an attention.
enum class AttentionRole : uint8_t {
  none,
  /// It makes one operator of an attention that is spelled out.
  raises,
  /// It makes an attention over a cache into GroupQueryAttention.
  fuses_cache,
};

/// What graft has to know of a surgeon apart from running it. The defaults suit most surgeons.
struct SurgeonTraits {
  /// A file that defines a name twice is refused as it is read. When a surgeon with one of these
  /// is to run, an identical second definition is dropped instead, and counts as its rewrite.
  bool drops_repeated_nodes = false;
  bool drops_repeated_initializers = false;

  /// What it writes is laid out for one provider's kernel. So in an Olive workflow `provider()` is
  /// that of the workflow's accelerator, where for other surgeons it is empty.
  bool follows_accelerator = false;
  /// Options that an Olive config gives it unless the config sets them, where Olive's surgeon of
  /// the same name behaves unlike this one's own defaults.
  OptionTexts olive_defaults = {};

  /// A profile that leaves attention unfused warns of it, and quotes these surgeons for the cause.
  AttentionRole attention = AttentionRole::none;
  /// Those of its decline codes which say that a site is not what it is for, and so that nothing
  /// was missed there.
  std::vector<std::string> out_of_scope = {};
};

}  // namespace graft
