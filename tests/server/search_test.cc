#include "server/placement/search/search.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "server/placement/search/contiguous.h"
#include "server/placement/search/list_scheduling.h"
#include "server/placement/search/timing.h"

namespace gpuyard::server::search {
namespace {

Problem EvenlyLinked(int32_t devices, Link link) {
  Problem problem(devices);
  for (int32_t cell = 0; cell < devices * devices; ++cell) {
    if (cell % (devices + 1) != 0) problem.links[cell] = link;
  }
  return problem;
}

// Three devices with caps, and one that takes anything. Some tasks take no time.
Problem RandomProblem(unsigned seed) {
  std::mt19937 random(seed);
  Problem problem = EvenlyLinked(4, {1e-4, 1e-4});
  problem.caps = {20, 30, 40, kNever};
  problem.ready[random() % 4] = 2e-3;
  if (seed % 2 == 0) problem.lanes = Lanes{3, std::vector<bool>(16, seed % 4 == 0)};
  std::vector<double> seconds(4);
  for (int32_t task = 0; task < 20; ++task) {
    const bool colocated = task > 0 && random() % 6 == 0;
    for (int32_t device = 0; device < 4 && !colocated; ++device) {
      seconds[device] = device < 3 && random() % 5 == 0
                            ? kNever
                            : 1e-3 * static_cast<double>(random() % 4 * (device + 1));
    }
    problem.AddTask(seconds, static_cast<double>(random() % 10));
    if (colocated) problem.Colocate(task, task - 1);
    for (auto inputs = random() % 3; task > 0 && inputs > 0; --inputs) {
      const auto input = static_cast<int32_t>(random() % task);
      problem.AddInput(input, 5.0 * (input % 7));
    }
  }
  problem.Seal();
  return problem;
}

void ExpectValid(const Problem& problem, Schedule schedule) {
  std::vector<bool> done(problem.tasks());
  ASSERT_EQ(schedule.order.size(), done.size());
  for (const int32_t task : schedule.order) {
    EXPECT_FALSE(done[task]);
    for (const Edge& input : problem.inputs[task]) EXPECT_TRUE(done[input.task]);
    done[task] = true;
    EXPECT_TRUE(problem.Allows(task, schedule.devices[task]));
    EXPECT_EQ(schedule.devices[task], schedule.devices[problem.next_in_group[task]]);
  }
  EXPECT_TRUE(WithinCaps(problem, schedule.devices));
}

TEST(Search, SchedulesAreValidRepeatableAndNoWorseThanHeft) {
  int refined_further = 0;
  for (unsigned seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    const Problem problem = RandomProblem(seed);
    Schedule heft = *ListSchedule(problem, {.order = RankOrder(problem, Direction::kForward)});
    Timer(problem).Evaluate(heft);
    const Schedule quick = *Search(problem, {});
    const Schedule refined = *Search(problem, {.refine_seconds = 2e-3});
    for (const Schedule& schedule :
         {heft, quick, refined, *ContiguousSplit(problem), *Pack(problem)}) {
      ExpectValid(problem, schedule);
    }
    EXPECT_EQ(Search(problem, {})->order, quick.order);
    EXPECT_LE(Score(problem, quick, 0), Score(problem, heft, 0));
    EXPECT_LE(Score(problem, refined, 0), Score(problem, heft, 0));
    EXPECT_GE(refined.makespan * (1 + 1e-9),
              LowerBound(problem, Lookahead(problem, Direction::kForward)));
    refined_further += refined.makespan < quick.makespan ? 1 : 0;
  }
  EXPECT_GE(refined_further, 5);
}

TEST(Search, HeftFillsAGap) {
  Problem problem = EvenlyLinked(2, {10, 0});
  problem.AddTask({{1, kNever}});
  problem.AddTask({{kNever, 5}});
  problem.AddInput(0, 0);
  problem.AddTask({{4, 2}});
  problem.Seal();
  const Schedule heft = *ListSchedule(problem, {.order = RankOrder(problem, Direction::kForward)});
  EXPECT_EQ(heft.devices[2], 1);
  EXPECT_EQ(heft.order, (std::vector{0, 2, 1}));
}

TEST(Search, AChainUnderCapsIsCutWhereLeastCrosses) {
  Problem problem = EvenlyLinked(2, {0, 1});
  problem.caps = {4, 4};
  for (int32_t task = 0; task < 6; ++task) {
    problem.AddTask({{1, 1}}, 1);
    if (task > 0) problem.AddInput(task - 1, task == 3 ? 1 : 100);
  }
  problem.Seal();
  EXPECT_EQ(ContiguousSplit(problem)->devices, (std::vector{0, 0, 0, 1, 1, 1}));
  EXPECT_EQ(Search(problem, {})->makespan, 7);
  problem.caps = {2, 3};
  EXPECT_FALSE(Search(problem, {}).has_value());
}

TEST(Search, CopiesQueueOnTheirLanesAndAreMadeOnce) {
  Problem problem = EvenlyLinked(3, {0, 1});
  problem.lanes = Lanes{2, std::vector<bool>(9)};
  problem.AddMarker(0);
  problem.AddMarker(0);
  for (int reader = 0; reader < 2; ++reader) {
    problem.AddTask({{kNever, 1, kNever}});
    problem.AddInput(0, 10);
    problem.AddInput(1, 10);
  }
  problem.Seal();
  // The second copy leaves the first GPU while the first enters the second.
  EXPECT_EQ(Search(problem, {})->makespan, 30 + 2);
  problem.lanes->direct[problem.Cell(0, 1)] = true;
  EXPECT_EQ(Search(problem, {})->makespan, 20 + 2);
}

}  // namespace
}  // namespace gpuyard::server::search
