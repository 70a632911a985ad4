#include "surgeons/attention/cache_scales.h"

#include <charconv>
#include <limits>

#include "base/json.h"
#include "graft/error.h"
#include "graft/text.h"
#include "platform/file.h"

namespace graft::surgeons {
namespace {

[[noreturn]] void reject(const std::string& problem) {
  throw UsageError(problem, R"(write {"0": [k, v], ...} or {"k_scales": [...], "v_scales": [...]})"
                            ", or give the path of a JSON file that holds either");
}

std::string text_of_scales(const std::string& source) {
  if (source.starts_with('{') || source.starts_with('[')) return source;
  try {
    return File(source).read_all();
  } catch (const Error&) {
    reject(text("the file {} cannot be read", quote(source)));
  }
}

Json parse_scales(const std::string& source) {
  const std::string written = text_of_scales(source);
  try {
    return parse_plain_json(written);
  } catch (const Error& error) {
    reject(text("{} does not hold valid JSON: {}", quote(source), error.what()));
  }
}

float read_scale(const Json& entry, int64_t layer) {
  const double scale = entry.is_number() ? entry.get<double>() : 0;
  if (!(scale > 0 && scale <= std::numeric_limits<float>::max()) || static_cast<float>(scale) == 0)
    throw UsageError(text("layer {} has the scale {}, which is not a positive float32", layer,
                          entry.is_structured() ? entry.type_name() : dump_json(entry)));
  return static_cast<float>(scale);
}

CacheScales from_lists(const Json& table) {
  const auto keys = table.find("k_scales"), values = table.find("v_scales");
  if (keys == table.end() || values == table.end() || !keys->is_array() || !values->is_array() ||
      keys->size() != values->size())
    reject("k_scales and v_scales must be lists of one length");
  CacheScales scales;
  for (size_t i = 0; i < keys->size(); ++i) {
    const auto layer = static_cast<int64_t>(i);
    scales[layer] = {read_scale((*keys)[i], layer), read_scale((*values)[i], layer)};
  }
  return scales;
}

CacheScales from_pairs(const Json& table) {
  CacheScales scales;
  for (const auto& item : table.items()) {
    const std::string& key = item.key();
    const Json& pair = item.value();
    int64_t layer = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), layer);
    if (error != std::errc() || end != key.data() + key.size() || layer < 0)
      reject(text("{} is not a layer number", quote(key)));
    if (!pair.is_array() || pair.size() != 2) reject(text("layer {} must have two scales", layer));
    if (scales.contains(layer)) reject(text("layer {} is listed twice", layer));
    scales[layer] = {read_scale(pair[0], layer), read_scale(pair[1], layer)};
  }
  return scales;
}

}  // namespace

CacheScales read_cache_scales(const std::string& source) {
  const Json whole = parse_scales(source);
  const Json& table = whole.contains("scales") ? whole["scales"] : whole;
  if (!table.is_object()) reject("the scales must be a JSON object");
  return table.contains("k_scales") || table.contains("v_scales") ? from_lists(table)
                                                                  : from_pairs(table);
}

}  // namespace graft::surgeons
