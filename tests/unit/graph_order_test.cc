#include <gtest/gtest.h>

#include <random>
#include <utility>

#include "graft/model.h"

namespace graft {
namespace {

constexpr size_t kInsertions = 30'000;

// `position` picks, from the nodes in the order they were made, where the next one goes.
template <class Position>
void expect_labels_stay_ordered(Position position) {
  Model model;
  Graph& graph = model.graph();
  std::vector<Node*> made;
  for (size_t i = 0; i < kInsertions; ++i) {
    Node* node = graph.make_node("Relu");
    Node& before = made.size() < 2 ? graph.sink() : position(made);
    graph.insert_before(before, *node);
    ASSERT_EQ(&Graph::next(*node), &before);
    ASSERT_TRUE(node->precedes(before));
    made.push_back(node);
  }
  const std::vector<Node*> nodes = graph.nodes();
  ASSERT_EQ(nodes.size(), kInsertions);
  for (const Node* node : nodes) ASSERT_TRUE(node->precedes(Graph::next(*node)));
}

TEST(GraphOrder, InsertionsBeforeOneNode) {
  expect_labels_stay_ordered([](auto& made) -> Node& { return *made[1]; });
}

TEST(GraphOrder, InsertionsAfterOneNode) {
  expect_labels_stay_ordered([](auto& made) -> Node& { return Graph::next(*made[0]); });
}

TEST(GraphOrder, InsertionsAtTheFront) {
  expect_labels_stay_ordered(
      [](auto& made) -> Node& { return made.size() == 2 ? *made[0] : *made.back(); });
}

TEST(GraphOrder, InsertionsAmongTheLatest) {
  std::minstd_rand random(1);  // NOLINT(bugprone-random-generator-seed): repeatable.
  expect_labels_stay_ordered(
      [&](auto& made) -> Node& { return *made[made.size() - 1 - random() % 2]; });
}

TEST(GraphOrder, TheListOfNodesFollowsEveryChange) {
  Model model;
  Graph& graph = model.graph();
  const auto expect_nodes = [&](const std::vector<Node*>& nodes) {
    EXPECT_EQ(std::as_const(graph).nodes(), std::vector<const Node*>(nodes.begin(), nodes.end()));
    EXPECT_EQ(graph.nodes(), nodes);
  };
  Node* a = graph.make_node("Relu");
  Node* b = graph.make_node("If");
  graph.insert_before(graph.sink(), *a);
  expect_nodes({a});
  graph.insert_before(graph.sink(), *b);
  expect_nodes({a, b});
  graph.insert_before(*a, *b);
  expect_nodes({b, a});

  EXPECT_TRUE(graph.subgraphs().empty());
  Graph* branch = model.make_graph(model.opsets, b);
  b->attributes.push_back({"then_branch", branch});
  EXPECT_EQ(graph.subgraphs(), std::vector{branch});
  Graph::erase(*b);
  expect_nodes({a});
  EXPECT_TRUE(graph.subgraphs().empty());
}

}  // namespace
}  // namespace graft
