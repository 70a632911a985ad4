#include <algorithm>
#include <charconv>
#include <set>

#include "analysis/analysis.h"
#include "ir/walk.h"
#include "ops/runtime_ops.h"
#include "rewrite/interface.h"
#include "surgeons/attention/cache_scales.h"

namespace graft::surgeons {
namespace {

constexpr DType kFp8 = DType::float8e4m3fn;
constexpr std::array kSides = {"key", "value"};
constexpr std::array kQuantTypes = {"k_quant_type", "v_quant_type"};

struct Layer {
  const Node* node;
  std::array<float, 2> scales = {1, 1};

  const Value* past(size_t side) const { return node->input(gqa::kPastKey + side); }
  const Value* present(size_t side) const { return node->output(1 + side); }
  Tensor scale(size_t side) const {
    return Tensor::from_reals(DType::float32, {1}, {scales[side]});
  }
  std::string scale_name(size_t side) const {
    return text("{}.{}_fp8_scale", past(side)->name, kSides[side]);
  }
};

// The n of a name that contains "past_key_values.n.key" or "past_key_n".
std::optional<int64_t> layer_number(std::string_view name) {
  using Affixes = std::pair<std::string_view, std::string_view>;
  for (const auto& [prefix, suffix] : {Affixes{"past_key_values.", ".key"}, {"past_key_", ""}}) {
    const size_t at = name.find(prefix);
    if (at == std::string_view::npos) continue;
    const std::string_view tail = name.substr(at + prefix.size());
    int64_t number = 0;
    const auto [end, error] = std::from_chars(tail.data(), tail.data() + tail.size(), number);
    if (error == std::errc() &&
        std::string_view(end, tail.data() + tail.size()).starts_with(suffix))
      return number;
  }
  return std::nullopt;
}

[[noreturn]] void refuse(const Node& node, const std::string& why) {
  throw Error(text("the cache of {} cannot become FP8: {}", node, why));
}

// A runtime takes one dtype for all caches, so one that cannot be converted stops them all.
std::vector<Layer> find_layers(const Graph& main) {
  constexpr size_t kStandardPastKey = 4;
  constexpr const char* kHint = "run AttentionToGroupQueryAttention(padding=right) first";
  std::vector<Layer> layers;
  for (const Graph* graph : graphs_under(main)) {
    for (const Node* node : graph->nodes()) {
      if (node->is(gqa::kOp) && node->input(gqa::kPastKey) && node->input(gqa::kPastValue)) {
        if (graph != &main) refuse(*node, "it is in a nested graph");
        layers.push_back({node});
      } else if ((node->is("Attention") && node->input(kStandardPastKey)) ||
                 (node->is(mha::kOp) && node->input(mha::kPastKey))) {
        throw Error(text("{} keeps a cache that cannot become FP8", *node), kHint);
      }
    }
  }
  if (layers.empty()) throw Error("the model has no GroupQueryAttention with a cache", kHint);
  for (const Value* input : main.inputs())
    if (layer_number(input->name) && !input->uses().empty() &&
        std::ranges::none_of(input->uses(), [](const Use& use) { return use.node->is(gqa::kOp); }))
      throw Error(text("the cache {} does not go through GroupQueryAttention", input), kHint);
  return layers;
}

void assign_scales(const CacheScales& scales, std::vector<Layer>& layers) {
  std::set<int64_t> found;
  for (Layer& layer : layers) {
    const std::optional<int64_t> number = layer_number(layer.past(0)->name);
    if (!number)
      throw Error(text("scales are given by layer, and {} names none", layer.past(0)),
                  "a past key is named like past_key_values.0.key or past_key_0");
    found.insert(*number);
    if (const auto listed = scales.find(*number); listed != scales.end())
      layer.scales = listed->second;
  }
  for (const auto& [number, pair] : scales)
    if (!found.contains(number))
      throw Error(text("scales are given for layer {}, which the model does not have", number));
}

bool holds(Analysis& analysis, const Value* value, const Tensor& wanted) {
  const Tensor* held = analysis.constant(value);
  return held && held->dtype() == wanted.dtype() && held->shape() == wanted.shape() &&
         held->bytes() == wanted.bytes();
}

bool is_converted(Analysis& analysis, const Layer& layer, bool scales_given) {
  return std::ranges::all_of(std::array<size_t, 2>{0, 1}, [&](size_t side) {
    return analysis.dtype(layer.past(side)) == kFp8 &&
           layer.node->string_or(kQuantTypes[side], "") == "PER_TENSOR" &&
           (!scales_given ||
            holds(analysis, layer.node->input(gqa::kKeyScale + side), layer.scale(side)));
  });
}

void require_private_cache(const Layer& layer, size_t side) {
  const Node& node = *layer.node;
  const Value* past = layer.past(side);
  const bool is_empty = past->initializer() && past->initializer()->size() == 0;
  if (!is_empty && (!past->is_input() || past->initializer()))
    refuse(node, text("{} is neither a plain model input nor an empty initializer", past));
  const auto describe = [](const Node& reader) {
    return is_sink(reader) ? "a graph output" : text("read by {}", reader);
  };
  for (const auto& [reader, slot] : past->uses()) {
    const bool as_cache =
        reader->is(gqa::kOp) && (slot == gqa::kPastKey || slot == gqa::kPastValue);
    if (!as_cache || (!is_empty && (reader != &node || slot != gqa::kPastKey + side)))
      refuse(node, text("{} is also {}", past, describe(*reader)));
  }
  if (const Value* present = layer.present(side))
    for (const Use& use : present->uses())
      if (!is_sink(*use.node)) refuse(node, text("{} is {}", present, describe(*use.node)));
}

void require_convertible(Analysis& analysis, const Layer& layer) {
  const Node& node = *layer.node;
  const DType dtype = analysis.dtype(node.input(gqa::kQuery));
  if (dtype != DType::float16 && dtype != DType::bfloat16)
    refuse(node, text("it computes in {}, and the kernel needs float16 or bfloat16", dtype));
  if (node.input(gqa::kBias))
    refuse(node, "the kernel then takes no attention bias, so fuse with padding=right");
  for (size_t side = 0; side < kSides.size(); ++side) {
    if (node.string_or(kQuantTypes[side], "NONE") != "NONE" || node.input(gqa::kKeyScale + side) ||
        analysis.dtype(layer.past(side)) != dtype)
      refuse(node, "it is already quantised, in another way or with other scales");
    require_private_cache(layer, side);
  }
}

using ValuesByName = std::unordered_map<std::string, const Value*>;

void convert(Edit& edit, const Layer& layer, ValuesByName& named) {
  Inputs inputs = layer.node->inputs();
  inputs.resize(std::max<size_t>(inputs.size(), gqa::kKeyScale + kSides.size()));
  Attributes changes;
  for (size_t side = 0; side < kSides.size(); ++side) {
    const Value* past = layer.past(side);
    inputs[gqa::kPastKey + side] =
        past->initializer()
            ? edit.set_initializer(past, Tensor::zeros(kFp8, past->initializer()->shape()))
            : edit.retype(past, kFp8);
    const Value*& scale = named[layer.scale_name(side)];
    if (!scale) scale = edit.initializer(layer.scale_name(side), layer.scale(side));
    inputs[gqa::kKeyScale + side] = scale;
    changes.push_back({kQuantTypes[side], std::string("PER_TENSOR")});
  }
  changes.push_back({"kv_cache_bit_width", int64_t{8}});
  edit.amend(*layer.node, inputs, changes);
  for (size_t side = 0; side < kSides.size(); ++side)
    if (layer.present(side)) edit.retype(layer.present(side), kFp8);
}

void convert_all(Edit& edit, const std::vector<Layer>& layers) {
  Analysis& analysis = edit.analysis();
  ValuesByName named = values_by_name(edit.graph());
  for (const Layer& layer : layers) {
    require_convertible(analysis, layer);
    for (size_t side = 0; side < kSides.size(); ++side)
      if (const auto taken = named.find(layer.scale_name(side));
          taken != named.end() && !holds(analysis, taken->second, layer.scale(side)))
        refuse(*layer.node, text("the name {} already holds something else", taken->second));
  }
  edit.remark({Fidelity::approximate, "fp8-cache",
               "cached keys and values keep 4 significant bits, and saturate at 448 times "
               "their scale",
               layers.size()});
  require_of_callers(edit, "callers feed and receive the caches as float8e4m3fn, on CUDA");
  for (const Layer& layer : layers) convert(edit, layer, named);
  edit.count_as(layers.size());
}

void quantize_caches(Rewriter& rewriter) {
  if (!rewriter.provider().empty() && rewriter.provider() != "cuda")
    throw Error(text("only the cuda provider has an FP8 cache, not {}", rewriter.provider()));
  Analysis& analysis = rewriter.analysis();
  std::vector<Layer> layers = find_layers(rewriter.model().graph());
  const auto* source = rewriter.options().find<std::string>("scales");
  const CacheScales scales = source ? read_cache_scales(*source) : CacheScales();
  if (!scales.empty()) assign_scales(scales, layers);
  std::erase_if(layers,
                [&](const Layer& layer) { return is_converted(analysis, layer, !scales.empty()); });
  if (!layers.empty()) edit_model(rewriter, [&](Edit& edit) { convert_all(edit, layers); });
}

}  // namespace

Surgeon convert_group_query_attention_kv_cache_to_fp8() {
  return {
      .name = "ConvertGroupQueryAttentionKVCacheToFp8",
      .summary = "Stores the cache of every GroupQueryAttention as FP8, for CUDA.",
      .options = {{.name = "scales",
                   .type = OptionType::string,
                   .default_value = "",
                   .help = R"(Calibrated scales as {"0": [k, v]} or {"k_scales": [...], )"
                           R"("v_scales": [...]}, or the path of such a JSON file. Others are 1.)",
                   .validate =
                       [](const OptionValue& value) {
                         read_cache_scales(std::get<std::string>(value));
                       }}},
      .run = quantize_caches};
}

}  // namespace graft::surgeons
