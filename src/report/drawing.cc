// A layered drawing: boxes in rows by depth, each placed near those that it is joined to.
#include "report/drawing.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "base/strings.h"

namespace graft {
namespace {

// In pixels. The fonts are monospaced, so widths follow from lengths.
constexpr double kTitleCharacter = 7.3, kDetailCharacter = 6.1, kPadding = 22;
constexpr double kTitleHeight = 26, kDetailHeight = 13, kGapAcross = 14, kGapDown = 24, kMargin = 4;
constexpr size_t kLongestName = 22, kLongestDetail = 34, kMostDetailLines = 4;
constexpr int kPlacementRounds = 4;

struct Box {
  enum class Kind : uint8_t { value, step, bend };

  Kind kind;
  std::string title = {};
  std::string tooltip = {};
  std::vector<std::string> details = {};
  std::vector<size_t> sources = {};
  std::vector<size_t> readers = {};
  size_t row = 0;
  double centre = 0;

  double width() const {
    if (kind == Kind::bend) return 0;
    double widest = kTitleCharacter * static_cast<double>(title.size());
    for (const std::string& line : details)
      widest = std::max(widest, kDetailCharacter * static_cast<double>(line.size()));
    return widest + kPadding;
  }
  double height() const {
    return kind == Kind::bend ? 0
                              : kTitleHeight + kDetailHeight * static_cast<double>(details.size());
  }
};

// Names differ at their ends.
std::string shortened(const std::string& name, size_t longest) {
  if (name.size() <= longest) return name;
  size_t start = name.size() - longest + 2;
  while (start < name.size() && (static_cast<unsigned char>(name[start]) & 0xC0U) == 0x80) ++start;
  return ".." + name.substr(start);
}

std::vector<std::string> wrapped(const std::vector<std::string>& details) {
  std::vector<std::string> lines;
  for (const std::string& detail : details) {
    if (lines.empty() || lines.back().size() + detail.size() >= kLongestDetail) {
      lines.push_back(shortened(detail, kLongestDetail));
    } else {
      lines.back() += " " + detail;
    }
  }
  if (lines.size() > kMostDetailLines) {
    lines.resize(kMostDetailLines);
    lines.back() += " ..";
  }
  return lines;
}

class Drawing {
 public:
  explicit Drawing(const std::vector<Example::Step>& steps) {
    add_boxes(steps);
    assign_rows();
    for (int round = 0; round < kPlacementRounds; ++round) {
      for (std::vector<size_t>& row : std::views::reverse(rows_)) place(row, &Box::readers);
      for (std::vector<size_t>& row : rows_) place(row, &Box::sources);
    }
    for (std::vector<size_t>& row : std::views::reverse(rows_)) place(row, &Box::readers);
  }

  Markup svg() const {
    double left = boxes_[0].centre, right = left, top = kMargin;
    std::vector<double> middles;
    for (const std::vector<size_t>& row : rows_) {
      double height = 0;
      for (const size_t index : row) {
        const Box& box = boxes_[index];
        left = std::min(left, box.centre - box.width() / 2);
        right = std::max(right, box.centre + box.width() / 2);
        height = std::max(height, box.height());
      }
      middles.push_back(top + height / 2);
      top += height + kGapDown;
    }
    Markup parts;
    for (const Box& box : boxes_)
      for (const size_t source : box.sources) parts += edge(boxes_[source], box, middles);
    for (const Box& box : boxes_)
      if (box.kind != Box::Kind::bend) parts += shape(box, middles[box.row]);
    const double width = right - left + 2 * kMargin;
    return html(R"(<svg role="img" width="{:.0f}" viewBox="{:.0f} 0 {:.0f} {:.0f}">{}</svg>)",
                width, left - kMargin, width, top - kGapDown + kMargin, parts);
  }

 private:
  size_t add(Box box) {
    boxes_.push_back(std::move(box));
    return boxes_.size() - 1;
  }

  size_t add_value(const std::string& name) {
    return add({Box::Kind::value, shortened(name, kLongestName), name});
  }

  void add_boxes(const std::vector<Example::Step>& steps) {
    std::map<std::string, size_t> producers;
    std::set<std::string> read;
    for (const Example::Step& step : steps) {
      Box box{Box::Kind::step, shortened(step.op.substr(step.op.rfind('.') + 1), 2 * kLongestName),
              text("{} {}", step.op, join(step.details)), wrapped(step.details)};
      for (const std::string& input : step.inputs) {
        if (!producers.contains(input)) producers[input] = add_value(input);
        if (std::ranges::count(box.sources, producers[input]) == 0)
          box.sources.push_back(producers[input]);
        read.insert(input);
      }
      const size_t index = add(std::move(box));
      for (const std::string& output : step.outputs) producers[output] = index;
    }
    for (const Example::Step& step : steps)
      for (const std::string& output : step.outputs)
        if (!read.contains(output)) boxes_[add_value(output)].sources = {producers[output]};
  }

  // Each box goes as low as its readers permit. An edge that spans rows gets a bend in each,
  // which keeps it clear of the boxes there.
  void assign_rows() {
    std::vector<size_t> heights(boxes_.size());
    for (size_t index = boxes_.size(); index-- > 0;)
      for (const size_t source : boxes_[index].sources)
        heights[source] = std::max(heights[source], heights[index] + 1);
    rows_.resize(std::ranges::max(heights) + 1);
    for (size_t index = 0; index < heights.size(); ++index)
      boxes_[index].row = rows_.size() - 1 - heights[index];

    std::map<size_t, size_t> bends;  // The one below each box, which all its long edges share.
    for (size_t index = 0; index < heights.size(); ++index) {
      for (size_t slot = 0; slot < boxes_[index].sources.size(); ++slot) {
        size_t source = boxes_[index].sources[slot];
        for (; boxes_[source].row + 1 < boxes_[index].row; source = bends[source])
          if (!bends.contains(source))
            bends[source] =
                add({.kind = Box::Kind::bend, .sources = {source}, .row = boxes_[source].row + 1});
        boxes_[index].sources[slot] = source;
      }
    }
    for (size_t index = 0; index < boxes_.size(); ++index) {
      rows_[boxes_[index].row].push_back(index);
      for (const size_t source : boxes_[index].sources) boxes_[source].readers.push_back(index);
    }
  }

  // Moves each box to the mean of its neighbours, then spreads those that overlap.
  void place(std::vector<size_t>& row, std::vector<size_t> Box::* neighbours) {
    for (const size_t index : row) {
      const std::vector<size_t>& others = boxes_[index].*neighbours;
      double sum = 0;
      for (const size_t other : others) sum += boxes_[other].centre;
      if (!others.empty()) boxes_[index].centre = sum / static_cast<double>(others.size());
    }
    std::ranges::sort(row, {},
                      [&](size_t index) { return std::pair(boxes_[index].centre, index); });
    double pushed = 0;
    for (size_t at = 1; at < row.size(); ++at) {
      const Box& previous = boxes_[row[at - 1]];
      Box& box = boxes_[row[at]];
      const double least = previous.centre + (previous.width() + box.width()) / 2 + kGapAcross;
      pushed += std::max(0.0, least - box.centre);
      box.centre = std::max(box.centre, least);
    }
    for (const size_t index : row) boxes_[index].centre -= pushed / static_cast<double>(row.size());
  }

  static Markup edge(const Box& from, const Box& to, const std::vector<double>& middles) {
    const double start = middles[from.row] + from.height() / 2;
    const double end = middles[to.row] - to.height() / 2;
    const double reach = to.width() * 0.35;
    const double entry = to.centre + std::clamp((from.centre - to.centre) / 3, -reach, reach);
    const double halfway = (start + end) / 2;
    return html(R"(<path d="M{:.1f} {:.1f}C{:.1f} {:.1f} {:.1f} {:.1f} {:.1f} {:.1f}"/>)",
                from.centre, start, from.centre, halfway, entry, halfway, entry, end);
  }

  static Markup shape(const Box& box, double middle) {
    const bool is_value = box.kind == Box::Kind::value;
    const double top = middle - box.height() / 2;
    double baseline = top + 17;
    Markup lines =
        html(R"(<text x="{:.1f}" y="{:.1f}">{}</text>)", box.centre, baseline, box.title);
    for (const std::string& detail : box.details)
      lines += html(R"(<text class="detail" x="{:.1f}" y="{:.1f}">{}</text>)", box.centre,
                    baseline += kDetailHeight, detail);
    return html(R"(<g class="{}"><title>{}</title>)"
                R"(<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{}" rx="{}"/>{}</g>)",
                is_value ? "value" : "step", box.tooltip, box.centre - box.width() / 2, top,
                box.width(), box.height(), is_value ? 13 : 6, lines);
  }

  std::vector<Box> boxes_;
  std::vector<std::vector<size_t>> rows_;
};

}  // namespace

Markup draw(const std::vector<Example::Step>& steps) { return Drawing(steps).svg(); }

}  // namespace graft
