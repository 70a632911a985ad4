#include "ops/kernel_table.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <mutex>
#include <ranges>

namespace graft {
namespace {

struct ProviderTable {
  std::string_view provider;
  std::string_view source;
  /// By domain and type. Most runs need one provider's, or none.
  std::map<std::pair<std::string_view, std::string_view>, KernelEntries> entries = {};
  std::once_flag is_read = {};
};

ProviderTable* find_table(std::string_view provider) {
  static ProviderTable tables[] = {
      {
          "cpu",
#include "ops/kernels/cpu.inc"
      },
      {
          "cuda",
#include "ops/kernels/cuda.inc"
      },
      {
          "dml",
#include "ops/kernels/dml.inc"
      },
      {
          "qnn",
#include "ops/kernels/qnn-htp.inc"
#include "ops/kernels/qnn.inc"
      },
      {
          "qnn-gpu",
#include "ops/kernels/qnn-gpu.inc"
      },
      {
          "qnn-htp",
#include "ops/kernels/qnn-htp.inc"  // NOLINT(readability-duplicate-include): qnn adds to it
      },
      {
          "trt-rtx",
#include "ops/kernels/trt-rtx.inc"
      },
      {
          "webgpu",
#include "ops/kernels/webgpu.inc"
      },
  };
  ProviderTable* found = std::ranges::find(tables, provider, &ProviderTable::provider);
  return found == std::end(tables) ? nullptr : found;
}

std::vector<std::string_view> pieces_of(std::string_view line, char separator) {
  std::vector<std::string_view> pieces;
  for (const auto piece : std::views::split(line, separator))
    pieces.emplace_back(piece.begin(), piece.end());
  return pieces;
}

int64_t opset_in(std::string_view digits) {
  int64_t opset = INT64_MAX;
  std::from_chars(digits.begin(), digits.end(), opset);
  return opset;
}

KernelRow read_kernel_row(const std::vector<std::string_view>& words, std::string_view evidence) {
  const std::vector<std::string_view> opsets = pieces_of(words.at(2), '-');
  KernelRow row{opset_in(opsets.at(0)), opset_in(opsets.at(1)), {}, evidence};
  for (const std::string_view name : std::views::drop(words, 3))
    if (name != "none") row.dtypes.push_back(parse_dtype(name).value());
  return row;
}

FormRow read_form_row(OpId op, const std::vector<std::string_view>& words,
                      std::string_view evidence) {
  static const std::map<std::string_view, Fate> fates = {{"runs", Fate::runs},
                                                         {"on_cpu", Fate::on_cpu},
                                                         {"fails", Fate::fails},
                                                         {"miscomputes", Fate::miscomputes}};
  FormRow row{{}, fates.at(words.at(3)), evidence};
  for (const std::string_view term : pieces_of(words.at(2), '+')) {
    const bool has = !term.starts_with('!');
    row.terms.push_back({&kernel_form(op, term.substr(has ? 0 : 1)), has});
  }
  return row;
}

void read_table(ProviderTable& table) {
  std::string_view evidence;
  for (const std::string_view line : pieces_of(table.source, '\n')) {
    if (line.starts_with('[')) evidence = line.substr(1, line.size() - 2);
    if (line.empty() || line.starts_with('#') || line.starts_with('[')) continue;
    const std::vector<std::string_view> words = pieces_of(line, ' ');
    const std::string_view name = words.at(1);
    const size_t dot = name.rfind('.');
    const OpId op = dot == name.npos ? OpId(name) : OpId(name.substr(dot + 1), name.substr(0, dot));
    KernelEntries& entries = table.entries[{op.domain, op.type}];
    if (words[0] == "kernel") {
      entries.kernels.push_back(read_kernel_row(words, evidence));
    } else {
      entries.forms.push_back(read_form_row(op, words, evidence));
    }
  }
}

}  // namespace

bool has_kernel_table(std::string_view provider) { return find_table(provider) != nullptr; }

const KernelEntries& kernel_entries(std::string_view provider, OpId op) {
  static const KernelEntries none;
  ProviderTable* table = find_table(provider);
  if (!table) return none;
  std::call_once(table->is_read, read_table, *table);
  const auto found = table->entries.find({op.domain, op.type});
  return found == table->entries.end() ? none : found->second;
}

}  // namespace graft
