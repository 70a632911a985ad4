#include "graft/rules.h"

#include <algorithm>
#include <cctype>
#include <memory>

#include "base/strings.h"
#include "platform/file.h"
#include "rules/replacement.h"

namespace graft {
namespace {

using rules::Recognizer;
using rules::Replacement;

constexpr const char* kForm =
    "a rule is a function with <domain: \"pattern\">, then one of the same name with "
    "<domain: \"replacement\">";

// What a function imports is the least that the model must have. A new domain gets version 1.
Outcome prove_opsets(Match& m, const FunctionText& function) {
  for (const auto& [domain, least] : function.opsets) {
    const int64_t version = std::max<int64_t>(1, m.root().graph().opsets().version(domain));
    if (version < least)
      return m.decline("opset", "the rule needs version {} of {}, and the model has {}", least,
                       domain.empty() ? "the default opset" : quote(domain), version);
  }
  return Outcome::ok();
}

Rule make_rule(FunctionText from, FunctionText to, const RuleCondition& condition) {
  const auto pattern = std::make_shared<const Recognizer>(std::move(from));
  const auto replacement = std::make_shared<const Replacement>(std::move(to), *pattern);
  auto rewrite = [=](Match& m, Edit& edit) -> Outcome {
    RuleBindings bindings{pattern->function().name};
    GRAFT_TRY(pattern->prove(m, bindings));
    GRAFT_TRY(prove_opsets(m, pattern->function()));
    GRAFT_TRY(prove_opsets(m, replacement->function()));
    if (condition) GRAFT_TRY(condition(m, bindings));
    return replacement->stage(m, pattern->function(), bindings, edit);
  };
  return {pattern->pattern(), rewrite};
}

// A list of surgeons must be able to spell it.
void check_name(const FunctionText& pattern) {
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) || c == '_'; };
  if (pattern.name.empty() || !std::ranges::all_of(pattern.name, is_plain))
    throw pattern.place.mistake(
        text("{} is not a name of letters, digits and underscores", quote(pattern.name)));
}

}  // namespace

std::vector<Surgeon> parse_rules(std::string_view source, const std::string& origin,
                                 const RuleCondition& condition) {
  std::vector<FunctionText> functions = parse_functions(source, origin);
  if (functions.empty()) throw UsageError(text("{}: it holds no rule", origin), kForm);
  std::vector<Surgeon> surgeons;
  for (auto pattern = functions.begin(); pattern != functions.end(); pattern += 2) {
    const auto replacement = pattern + 1;
    if (pattern->domain != "pattern") throw pattern->place.mistake("a pattern is expected", kForm);
    check_name(*pattern);
    if (replacement == functions.end())
      throw pattern->place.mistake("this pattern has no replacement", kForm);
    if (replacement->domain != "replacement" || replacement->name != pattern->name)
      throw replacement->place.mistake(text("the replacement of {} is expected", pattern->name),
                                       kForm);

    auto surgeon = std::ranges::find(surgeons, pattern->name, &Surgeon::name);
    if (surgeon == surgeons.end()) surgeon = surgeons.insert(surgeon, {pattern->name});
    if (surgeon->summary.empty()) surgeon->summary = printable(pattern->doc);
    surgeon->rules.push_back(make_rule(std::move(*pattern), std::move(*replacement), condition));
  }
  return surgeons;
}

std::vector<Surgeon> read_rules(const std::string& path, const RuleCondition& condition) {
  return parse_rules(File(path).read_all(), path, condition);
}

}  // namespace graft
