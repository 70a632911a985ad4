#include "base/strings.h"
#include "graft/apply.h"
#include "graft/error.h"
#include "graft/text.h"

namespace graft {

std::vector<SurgeonRequest> parse_surgeon_list(std::string_view list) {
  const auto refuse = [](std::string_view item, std::string_view problem) {
    return UsageError(text("{} {}", quote(item), problem),
                      "a list looks like 'A,B(padding=right,supported_dtypes=[FLOAT16])'");
  };
  std::vector<SurgeonRequest> requests;
  for (const std::string_view item : split_list(list)) {
    const size_t open = item.find('(');
    SurgeonRequest& request =
        requests.emplace_back(SurgeonRequest{std::string(trimmed(item.substr(0, open)))});
    if (request.name.empty()) throw refuse(list, "has an entry without a surgeon's name");
    if (open == std::string_view::npos) continue;
    if (!item.ends_with(')'))
      throw refuse(item, "does not end with the bracket that closes its options");
    for (const std::string_view option :
         split_list(item.substr(open + 1, item.size() - open - 2))) {
      const size_t equals = option.find('=');
      if (equals == std::string_view::npos) throw refuse(option, "is not of the form name=value");
      const std::string name(trimmed(option.substr(0, equals)));
      if (!request.options.try_emplace(name, trimmed(option.substr(equals + 1))).second)
        throw refuse(item, text("sets {} twice", quote(name)));
    }
  }
  return requests;
}

}  // namespace graft
