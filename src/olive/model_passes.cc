// The passes that work on an ONNX model.
#include <algorithm>

#include "base/json.h"
#include "base/strings.h"
#include "graft/text.h"
#include "olive/passes.h"

namespace graft {
namespace {

using Exporter = PassContext::Exporter;
using Names = std::vector<std::string>;

constexpr const char* kNamesHint = "graft's export has other names for its nodes";

// The rules of a pass that quantises by the names of nodes.
class NodeRules {
 public:
  explicit NodeRules(const PassContext& context)
      : is_exported_(context.exporter != Exporter::none) {
    // Whether an export has Gemm or MoE is up to the exporter, and the pass leaves them by chance.
    if (!is_exported_)
      for (const char* place : {"gemm", "expert"}) add({{place}, kKeepFloats});
  }

  void add(const WeightRule& rule) {
    main_.push_back(rule);
    others_.push_back(rule);
  }

  void add_node(const std::string& name, const WeightRule::Format& format) {
    if (!is_exported_) return add({{}, format, {name}});
    const std::string owner = name.substr(0, name.find('/'));
    const bool is_of_decoder =
        owner.empty() || owner == "decoder" || owner == "model" || owner == "lm_head";
    if (name.find("/router/") != std::string::npos && format.quantize == false) return;
    WeightRule rule = rule_for_node(name, format);
    rule.is_required = is_of_decoder && rule.is_required;
    (is_of_decoder ? main_ : others_).push_back(std::move(rule));
  }

  std::vector<Action> actions(PassSettings& settings) const {
    const OptionTexts options = {{"accuracy_level", std::to_string(read_accuracy_level(
                                                        settings.take({"accuracy_level"}), 0))}};
    const std::string place = settings.pass().place();
    if (!is_exported_) return {quantizer_of(main_, options, place, Share::all)};
    return {quantizer_of(main_, options, place, Share::main),
            quantizer_of(others_, options, place, Share::others)};
  }

 private:
  bool is_exported_;
  std::vector<WeightRule> main_, others_;
};

// After a builder, the head is the one node that can still be told from its name.
Names nodes_named(const std::optional<Field>& field, const PassContext& context) {
  if (!field) return {};
  if (context.exporter == Exporter::none) return field->strings();
  for (const Field& item : field->one_or_more())
    if (!rule_for_node(item.string(), {}).is_for("head")) item.cannot_honor(kNamesHint);
  return field->strings().empty() ? Names() : Names{"*lm_head*"};
}

void set_names(OptionTexts& options, const std::string& key, const Names& names) {
  if (!names.empty()) options[key] = dump_json(names);
}

// The model builder's name for a dimension, as graft's exporters spell it.
Names exported_dimensions(const Field& name) {
  static const std::map<std::string, Names> known = {
      {"batch_size", {"batch"}},
      {"sequence_length", {"sequence_len"}},
      {"past_sequence_length", {"past_sequence_len"}},
      {"total_sequence_length", {"total_sequence_len", "past_seq_len + seq_len"}}};
  Names valid;
  for (const auto& entry : known) valid.push_back(entry.first);
  return known.at(name.choice(valid));
}

// Two lists that go together, item by item.
std::vector<std::pair<Field, Field>> read_pairs(PassSettings& settings, std::string_view first,
                                                std::string_view second) {
  const auto items_of = [](const std::optional<Field>& list) {
    return list ? list->items() : std::vector<Field>();
  };
  const std::vector<Field> keys = items_of(settings.take({first}));
  const std::vector<Field> values = items_of(settings.take({second}));
  if (keys.size() != values.size())
    settings.pass().refuse(text("needs as many items in {} as in {}", second, first));
  std::vector<std::pair<Field, Field>> pairs;
  for (size_t i = 0; i < keys.size(); ++i) pairs.emplace_back(keys[i], values[i]);
  return pairs;
}

std::vector<Action> own_pass(Action::Kind kind, PassSettings& settings) {
  settings.require_off({"exact", "strict", "verify"}, "give it to graft apply as a flag");
  Action action{kind, settings.pass().place()};
  for (const auto& [key, value] : settings.take_all())
    action.options.try_emplace(lowercase(key), dump_json(value.json()));
  return {action};
}

}  // namespace

std::vector<Action> read_block_wise_rtn(PassSettings& settings, PassContext& context) {
  const WeightRule::Format format = {read_bits(settings.take({"bits"}), 4),
                                     read_block_size(settings.take({"block_size"}), 128),
                                     settings.boolean({"is_symmetric"}, true)};
  if (const auto axis = settings.take({"axis"}); axis && axis->number() != 0)
    axis->cannot_honor("graft quantises tables whose rows are looked up, which is axis 0");
  NodeRules rules(context);
  for (const std::string& name : settings.strings({"nodes_to_exclude"}))
    rules.add_node(name, kKeepFloats);
  const Names included = settings.strings({"nodes_to_include"});
  for (const std::string& name : included) rules.add_node(name, {.quantize = true});
  rules.add(
      {{}, format.over(included.empty() ? WeightRule::Format{.quantize = true} : kKeepFloats)});
  context.note(settings.pass(),
               text("{}; routers and tables of angles stay floats", kRoundingDifference));
  return rules.actions(settings);
}

std::vector<Action> read_k_quant(PassSettings& settings, PassContext& context) {
  const WeightRule::Format format = {
      .bits = read_bits(settings.take({"bits"}), 4),
      .block_size = read_block_size(settings.take({"block_size"}), 32),
      .symmetric = false,
      .quantize = true};
  NodeRules rules(context);
  for (const std::string& name : settings.strings({"nodes_to_exclude"}))
    rules.add_node(name, kKeepFloats);
  if (const auto custom = settings.take({"customized_weight_config"})) {
    for (const auto& [name, entry] : custom->members()) {
      PassSettings own(entry);
      rules.add_node(name,
                     {read_bits(own.take({"bits"}), format.bits.value_or(0)),
                      read_block_size(own.take({"group_size"}), format.block_size.value_or(0))});
      own.finish();
    }
  }
  for (const char* place : {"inner", "head", "expert"}) rules.add({{place}, format});
  context.note(settings.pass(), text("{}; routers stay floats", kSearchDifference));
  return rules.actions(settings);
}

std::vector<Action> read_nbits_to_qdq(PassSettings& settings, PassContext& context) {
  OptionTexts options = {{"transpose", dump_json(settings.boolean({"use_transpose_op"}, false))},
                         {"zero_points", dump_json(settings.boolean({"add_zero_point"}, false))}};
  if (settings.boolean({"use_int4"}, false)) options["signed_bits"] = "[4]";
  if (settings.boolean({"use_signed_int"}, false)) options["signed_bits"] = "[2,4,8]";
  Names excluded = nodes_named(settings.take({"nodes_to_exclude"}), context);
  // A tied head has the codes of the embedding.
  if (context.exporter != Exporter::none && !excluded.empty())
    excluded.insert(excluded.end(), {"logits", "*embed_tokens*"});
  set_names(options, "exclude", excluded);
  return {{Action::Kind::write_qdq, settings.pass().place(), options}};
}

std::vector<Action> read_float_to_float16(PassSettings& settings, PassContext& context) {
  constexpr const char* kClipHint = "graft clips no constant; leave the setting out";
  if (const auto least = settings.take({"min_positive_val"}); least && least->number() > 1e-7)
    least->cannot_honor(kClipHint);
  if (const auto most = settings.take({"max_finite_val"}); most && most->number() < 1e4)
    most->cannot_honor(kClipHint);
  settings.skip({"use_symbolic_shape_infer"});

  OptionTexts options = {{"to", "fp16"}, {"convert_io", "all"}, {"keep_mixed", "false"}};
  if (const auto kept = settings.take({"keep_io_types"}); kept && kept->json().is_array()) {
    options["convert_io"] = "none";
    set_names(options, "also_convert", {"*"});
    set_names(options, "keep_io", kept->strings());
  } else if (kept && kept->boolean()) {
    options["convert_io"] = "none";
  }
  set_names(options, "exclude_ops", settings.strings({"op_block_list"}));
  set_names(options, "only_ops", settings.strings({"op_include_list"}));
  set_names(options, "exclude", nodes_named(settings.take({"node_block_list"}), context));
  set_names(options, "only", nodes_named(settings.take({"node_include_list"}), context));
  context.note(settings.pass(),
               "what float16 would break stays in float32, found from the graph, where Olive clips "
               "constants and goes by a list of operators");
  return {{Action::Kind::halve, settings.pass().place(), options}};
}

std::vector<Action> read_peephole_optimizer(PassSettings& settings, PassContext& context) {
  bool simplifies = false;
  for (const char* key :
       {"onnxscript_optimize", "onnxoptimizer_optimize", "fuse_reshape_operations"})
    simplifies = settings.boolean({key}, true) || simplifies;
  const bool drops_casts = settings.boolean({"cast_chain_elimination"}, false);
  // Each rewrite imports the domains that it needs.
  settings.skip({"fix_com_microsoft_opset"});
  if (!simplifies && !drops_casts) return {};
  context.note(settings.pass(),
               text("graft simplify does the work, with exact rewrites only{}",
                    drops_casts ? ", so a round trip through a narrower type stays" : ""));
  return {{Action::Kind::simplify, settings.pass().place()}};
}

std::vector<Action> read_dynamic_to_fixed_shape(PassSettings& settings, PassContext& context) {
  const bool renames = context.exporter == Exporter::model_builder;
  Json sizes = Json::object(), shapes = Json::object();
  for (const auto& [name, size] : read_pairs(settings, "dim_param", "dim_value"))
    for (const std::string& own : renames ? exported_dimensions(name) : Names{name.string()})
      sizes[own] = size.count();
  for (const auto& [name, shape] : read_pairs(settings, "input_name", "input_shape")) {
    Json& own = shapes[name.string()] = Json::array();
    for (const Field& size : shape.items()) own.push_back(size.count());
  }
  if (sizes.empty() == shapes.empty())
    settings.pass().refuse("needs either dim_param and dim_value, or input_name and input_shape");
  return {{Action::Kind::fix_sizes,
           settings.pass().place(),
           {{"sizes", dump_json(sizes)},
            {"shapes", dump_json(shapes)},
            {"missing", renames ? "ignore" : "warn"}}}};
}

std::vector<Action> read_own_quantizer(PassSettings& settings, PassContext& /*context*/) {
  return own_pass(Action::Kind::quantize, settings);
}

std::vector<Action> read_own_simplifier(PassSettings& settings, PassContext& /*context*/) {
  return own_pass(Action::Kind::simplify, settings);
}

}  // namespace graft
