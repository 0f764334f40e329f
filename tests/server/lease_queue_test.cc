// Who gets which GPUs, and when.

#include <random>

#include "tests/server/lease_fixture.h"

namespace gpuyard::server {
namespace {

using LeaseQueueTest = LeaseTest;

TEST_F(LeaseQueueTest, GpusGoFromTheHighestNumberAndTheFifthCallerWaits) {
  for (const int32_t gpu : {3, 2, 1, 0}) {
    EXPECT_EQ(Ask().lease.gpus, Gpus{gpu});
    EXPECT_EQ(Shared(gpu).withheld, "leased to ann");
  }
  const Call& fifth = Ask();
  EXPECT_EQ(fifth.lease.queue_position, 1);
  EXPECT_TRUE(fifth.lease.cause.starts_with("GPU:3 is leased to ann; GPU:2"));
  EXPECT_EQ(leases().WaitingFor(2), 1);
  EXPECT_EQ(Release(calls_[1]), State::kEnded);
  EXPECT_EQ(fifth.lease.gpus, Gpus{2});
  Release(fifth);
  EXPECT_EQ(Shared(2).withheld, "");
}

TEST_F(LeaseQueueTest, IdleGpusComeFirstAndThenTheBestConnected) {
  server_->sharing.SetJobs(3, 1);
  const Call& one = Ask();
  EXPECT_EQ(one.lease.gpus, Gpus{2});
  Release(one);
  const Call& pair = AskFor(2);
  EXPECT_EQ(pair.lease.gpus, (Gpus{1, 0}));
  Release(pair);
  server_->sharing.SetJobs(0, 1);
  EXPECT_EQ(AskFor(2).lease.gpus, (Gpus{2, 1}));
}

TEST_F(LeaseQueueTest, AWishNarrowsTheGpus) {
  inventory_.devices[1].memory_bytes *= 2;
  Restart();
  EXPECT_EQ(Ask({.wish = {.model = "v100"}}).lease.gpus, Gpus{0});
  EXPECT_EQ(Ask({.wish = {.min_memory_bytes = 9 * kGigabyte}}).lease.gpus, Gpus{1});
  EXPECT_EQ(Ask({.wish = {.devices = {"GPU-a2", "cuda:3"}}}).lease.gpus, (Gpus{2, 3}));
}

TEST_F(LeaseQueueTest, WhatCanNeverBeMetIsRefusedAtOnce) {
  options_.jobs_only_gpus = {"1"};
  inventory_.devices[2].fault = "too old";
  Restart();
  const std::vector<std::tuple<GpuWish, std::string, std::string>> cases = {
      {{.count = 3},
       "LEASE_IMPOSSIBLE",
       "GPU:2 cannot work: too old; GPU:1 is kept for graph jobs"},
      {{.model = "A100"}, "LEASE_IMPOSSIBLE", R"(GPU:3 is "NVIDIA H100", not "A100")"},
      {{.memory_bytes = 9 * kGigabyte}, "LEASE_IMPOSSIBLE", "has 8.0 GiB, not 9.0 GiB"},
      {{.count = 2, .devices = {"3"}}, "LEASE_IMPOSSIBLE", "1 of the 1 that it names"},
      {{.devices = {"gpu:4"}}, "DEVICE_NOT_FOUND", "which has GPU:0, GPU:1"},
      {{.devices = {"cpu:0"}}, "DEVICE_NOT_FOUND", "is not a GPU"},
      {{.devices = {"GPU-a"}}, "INVALID_DEVICE", "does not name one GPU"},
      {{.devices = {"3", "GPU-a3"}}, "INVALID_DEVICE", "again"},
      {{.count = -1}, "INVALID_REQUEST", "negative"}};
  for (const auto& [wish, reason, words] : cases) {
    const absl::Status status = Ask({.wish = wish}).status;
    EXPECT_EQ(ErrorReason(status), reason) << status;
    EXPECT_NE(status.message().find(words), std::string::npos) << status;
  }
  EXPECT_EQ(AskFor(2).lease.gpus, (Gpus{3, 0}));
}

TEST_F(LeaseQueueTest, AnOccupiedGpuIsPassedOverButNotOneWithADisplay) {
  const int32_t outsider = processes_.Start();
  Occupy(3, outsider);
  truth_[2].processes->push_back({.pid = 9, .kind = GpuProcess::Kind::kDisplay});
  EXPECT_EQ(Ask().lease.gpus, Gpus{2});
  const Call& named = Ask({.wish = {.devices = {"3"}}});
  EXPECT_EQ(named.lease.cause,
            absl::StrCat("GPU:3 is occupied by python (pid ", outsider, ", ann)"));
  Kill(outsider);
  Pass(2);
  EXPECT_TRUE(named.held());
}

TEST_F(LeaseQueueTest, DoubtfulGpusComeLastAndFaultyOnesNever) {
  truth_[3] = {.error = "no answer"};
  truth_[2].outside_bytes = 2 * kGigabyte;
  truth_[1].fault = "lost";
  for (const int32_t gpu : {0, 3, 2}) EXPECT_EQ(Ask().lease.gpus, Gpus{gpu});
  EXPECT_FALSE(Ask().held());
  EXPECT_EQ(Shared(1).withheld, "faulty: lost");
}

TEST_F(LeaseQueueTest, AGrantWaitsForTheJobsToLeaveAndThenLooksAgain) {
  for (const int32_t gpu : {0, 1, 2, 3}) server_->sharing.SetJobs(gpu, 1);
  const Call& call = Ask({.wait = Clock::duration()});
  Pass(1.5);
  EXPECT_EQ(call.lease.cause, "graph jobs are making way on GPU:3");
  server_->sharing.SetJobs(2, 0);
  Occupy(3, processes_.Start());
  server_->sharing.SetJobs(3, 0);
  Pass(0);
  EXPECT_EQ(call.lease.gpus, Gpus{2});
  EXPECT_EQ(Shared(3).withheld, "");
}

TEST_F(LeaseQueueTest, AGpuThatNeverClearsIsGivenUp) {
  for (const int32_t gpu : {0, 1, 2, 3}) server_->sharing.SetJobs(gpu, 1);
  const Call& patient = Ask();
  const Call& hurried = Ask({.wait = std::chrono::seconds(1)});
  server_->sharing.SetJobs(0, 0);
  Pass(31);
  EXPECT_EQ(patient.lease.gpus, Gpus{0});
  EXPECT_EQ(ErrorReason(hurried.status), "LEASE_TIMEOUT");
  EXPECT_EQ(Shared(3).withheld + Shared(2).withheld, "");
}

TEST_F(LeaseQueueTest, EveryWaitEndsByItsDeadlineAndSaysWhatItWaitedFor) {
  const auto expect_timeout = [&](const GpuWish& wish, const std::string& cause) {
    const Call& call = Ask({.wish = wish, .wait = std::chrono::seconds(2)});
    Pass(1.9);
    EXPECT_TRUE(call.status.ok());
    Pass(0.4);
    EXPECT_EQ(call.status.message(), "the lease was not granted within 2s: " + cause);
  };
  Shared(3).stuck = true;
  expect_timeout({}, "the server's worker is still making way on GPU:3");
  EXPECT_EQ(Shared(3).withheld, "");
  EXPECT_EQ(Ask().lease.gpus, Gpus{2});
  server_->sharing.SetJobs(1, 1);
  expect_timeout({.devices = {"0", "1"}}, "graph jobs are still making way on GPU:1");
  expect_timeout({.devices = {"1"}, .memory_bytes = kGigabyte},
                 "graph jobs are still making way on GPU:1");

  // The watcher of the held lease owes the server a look.
  const Call& held = Ask({.wish = {.devices = {"0"}}});
  leases().Renew({"ann"}, {.id = held.lease.id, .report = ProcessReport()}, [](const auto&) {});
  expect_timeout({.devices = {"0"}}, "GPU:0 is leased to ann");

  server_->readings->hung = true;
  expect_timeout({}, "the server is still reading the GPUs and the machine's processes");
  expect_timeout({.devices = {"2"}}, "GPU:2 is leased to ann");
}

TEST_F(LeaseQueueTest, ALeaseThatDoesNotWaitGivesAWorkerTimeToExit) {
  Shared(3).stuck = Shared(2).stuck = true;
  const Call& served = Ask({.wait = Clock::duration()});
  const Call& refused = Ask({.wait = Clock::duration()});
  Pass(4);
  Shared(3).stuck = false;
  server_->sharing.SetJobs(3, 0);
  Pass(2.5);
  EXPECT_EQ(served.lease.gpus, Gpus{3});
  EXPECT_EQ(ErrorReason(refused.status), "GPUS_TAKEN");
}

TEST_F(LeaseQueueTest, AStuckGpuWithNoJobsIsNotChosenAgainForAWhile) {
  Shared(3).stuck = true;
  const Call& call = Ask();
  Pass(31);
  EXPECT_EQ(call.lease.gpus, Gpus{2});
  Shared(3).stuck = false;
  Pass(120);
  EXPECT_EQ(Ask().lease.gpus, Gpus{3});
}

TEST_F(LeaseQueueTest, GraphJobsGetATurnBetweenLeases) {
  const Call& first = AskFor(4);
  const Call& second = AskFor(4);
  Pass(60);
  server_->sharing.SetJobs(1, 1);
  Release(first);
  Pass(9);
  EXPECT_EQ(Shared(1).withheld, "");
  Pass(2);
  EXPECT_EQ(Shared(1).withheld, "leased to ann");
  EXPECT_FALSE(second.held());
  server_->sharing.SetJobs(1, 0);
  Pass(0);
  EXPECT_TRUE(second.held());
}

TEST_F(LeaseQueueTest, SharesFillOneGpuAndClaimWhatTheyHaveYetToAllocate) {
  const int32_t holder = processes_.Start();
  const GpuWish share = {.memory_bytes = 3 * kGigabyte};
  EXPECT_EQ(Ask({.wish = share, .holder = Identify(holder)}).lease.gpus, Gpus{3});
  EXPECT_EQ(Ask({.wish = share}).lease.gpus, Gpus{3});
  EXPECT_EQ(Ask({.wish = share}).lease.gpus, Gpus{2});
  EXPECT_EQ(Ask().lease.gpus, Gpus{1});
  EXPECT_EQ(Shared(3).withheld, "");
  EXPECT_EQ(Shared(3).claimed, 6 * kGigabyte);
  Occupy(3, holder, 4 * kGigabyte);
  Pass(1);
  EXPECT_EQ(Shared(3).claimed, 3 * kGigabyte);
  EXPECT_EQ(Ask({.wish = {.devices = {"3"}, .memory_bytes = 2 * kGigabyte}}).lease.cause,
            "GPU:3 is down to 1.0 GiB to share");
}

TEST_F(LeaseQueueTest, AShareWaitsForItsRoom) {
  server_->sharing.SetJobs(3, 1);
  const Call& call = Ask({.wish = {.devices = {"3"}, .memory_bytes = kGigabyte}});
  EXPECT_FALSE(call.held());
  server_->sharing.SetJobs(3, 0);
  Pass(0);
  EXPECT_TRUE(call.held());
}

TEST_F(LeaseQueueTest, UsersTakeTurns) {
  const Call* holding = &AskFor(4);
  for (const char* user : {"ann", "ann", "ann", "bob", "bob", "cy"}) AskFor(4, user);
  std::string order;
  for (int i = 0; i < 6; ++i) {
    Release(*holding);
    holding = &*std::ranges::find(calls_, leases().List()[0]->id,
                                  [](const Call& call) { return call.lease.id; });
    order += holding->lease.owner + " ";
  }
  EXPECT_EQ(order, "bob cy ann bob ann ann ");
}

TEST_F(LeaseQueueTest, ALargeRequestKeepsOnlyGpusThatCouldServeIt) {
  const Call& small = Ask();
  const Call& large = Ask({.wish = {.count = 3, .model = "H100"}});
  EXPECT_EQ(Ask().lease.gpus, Gpus{0});
  const Call& behind = Ask();
  EXPECT_NE(behind.lease.cause.find("GPU:2 is kept for a lease ahead"), std::string::npos);
  ASSERT_TRUE(Drain("1", "").ok());
  EXPECT_EQ(behind.lease.gpus, Gpus{2});
  ASSERT_TRUE(Drain("1", std::nullopt).ok());
  Release(small);
  EXPECT_FALSE(Ask().held());
  Release(behind);
  EXPECT_EQ(large.lease.gpus, (Gpus{3, 2, 1}));
}

TEST_F(LeaseQueueTest, WaitersLeaveByTimeoutCancellingOrDeath) {
  const Call& holding = AskFor(3);
  const int32_t shell = processes_.Start();
  const Call& timed = Ask({.wish = {.count = 2}, .wait = std::chrono::seconds(5)});
  const Call& cancelled = AskFor(2);
  const Call& orphaned = AskAs(shell);
  const Call& released = AskFor(2);
  const Call& last = Ask();
  EXPECT_EQ(ErrorReason(Ask({.wait = Clock::duration()}).status), "GPUS_TAKEN");
  Pass(4.9);
  EXPECT_EQ(last.lease.queue_position, 5);
  Pass(0.4);
  EXPECT_EQ(ErrorReason(timed.status), "LEASE_TIMEOUT");
  leases().StopListening(cancelled.ticket);
  Release(released);
  EXPECT_EQ(ErrorReason(released.status), "LEASE_RELEASED");
  Kill(shell);
  Pass(0.5);
  EXPECT_EQ(ErrorReason(orphaned.status), "HOLDER_GONE");
  EXPECT_TRUE(last.held());
  EXPECT_EQ(leases().List().size(), 2);
  EXPECT_EQ(Now(holding).state, State::kHeld);
}

TEST_F(LeaseQueueTest, ARepeatGetsTheSameLease) {
  const Call& first = Ask({.request_id = "r", .wish = {.count = 4}});
  const Call& waiting = Ask({.request_id = "r"}, {"bob"});
  const Call& repeat = Ask({.request_id = "r"}, {"bob"});
  leases().StopListening(waiting.ticket);
  EXPECT_EQ(Ask({.request_id = "r", .wish = {.count = 4}}).key, first.key);
  Release(first);
  EXPECT_TRUE(repeat.held());
  EXPECT_EQ(repeat.lease.id, waiting.lease.id);
  Restart();
  EXPECT_EQ(Ask({.request_id = "r"}, {"bob"}).key, repeat.key);
}

TEST_F(LeaseQueueTest, AnIdIsNotUsedAgainForAnotherRequest) {
  const Call& first = Ask({.request_id = "r"});
  Restart();
  for (const LeaseRequest& other :
       std::vector<LeaseRequest>{{.request_id = "r", .wish = {.count = 2}},
                                 {.request_id = "r", .wish = {.model = "H100"}},
                                 {.request_id = "r", .wish = {.devices = {"gpu:0"}}},
                                 {.request_id = "r", .wish = {.memory_bytes = kGigabyte}},
                                 {.request_id = "r", .holder = Identify(processes_.Start())},
                                 {.request_id = "r", .duration = std::chrono::seconds(9)}}) {
    EXPECT_EQ(ErrorReason(Ask(other).status), "REQUEST_ID_REUSED");
  }
  EXPECT_EQ(Ask({.request_id = "r", .wish = {.count = 1}}).key, first.key);
}

TEST_F(LeaseQueueTest, NothingIsGrantedThatIsNotStored) {
  const Call& earlier = Ask();
  ASSERT_TRUE(database_->Query({"PRAGMA query_only = 1"}).ok());
  Release(earlier);
  EXPECT_EQ(ErrorReason(Ask().status), "STATE_NOT_STORED");
  EXPECT_EQ(ErrorReason(Drain("3", "")), "STATE_NOT_STORED");
  EXPECT_EQ(Shared(3).withheld, "");
  ASSERT_TRUE(database_->Query({"PRAGMA query_only = 0"}).ok());
  EXPECT_EQ(Ask().lease.gpus, Gpus{3});
  Restart();
  EXPECT_EQ(leases().List().size(), 1);
}

TEST_F(LeaseQueueTest, OnlyAdminsDrainAndItIsRememberedByUuid) {
  const Call& holding = Ask();
  ASSERT_TRUE(Drain("3", "fan'); --").ok());
  EXPECT_EQ(Now(holding).state, State::kHeld);
  Release(holding);
  std::swap(inventory_.devices[3].uuid, inventory_.devices[2].uuid);
  Restart();
  EXPECT_EQ(Shared(2).withheld, "drained by root: fan'); --");
  EXPECT_EQ(AskFor(3).lease.gpus, (Gpus{3, 1, 0}));
  const Call& waiting = Ask();
  ASSERT_TRUE(Drain("GPU-a3", std::nullopt).ok());
  EXPECT_EQ(waiting.lease.gpus, Gpus{2});
  Restart();
  EXPECT_EQ(leases().DrainCause(2), "");
}

// Callers come, go and die at random, and the server crashes.
TEST_F(LeaseQueueTest, NoGpuIsEverPromisedTwiceAndEveryoneIsServed) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): tests must repeat.
  struct Client {
    LeaseRequest request;
    std::string user;
    const Call* call;
  };
  std::vector<Client> clients;
  int served = 0;
  const auto end_a_holder = [&] {
    std::ranges::shuffle(clients, random);
    const auto done =
        std::ranges::find_if(clients, [](const Client& it) { return it.call->held(); });
    if (done == clients.end()) return;
    EXPECT_EQ(Now(*done->call).gpus, done->call->lease.gpus);
    if (random() % 2 == 0) Release(*done->call);
    Kill(done->request.holder->pid);
    clients.erase(done);
    ++served;
  };
  for (int step = 0; step < 600; ++step) {
    const auto dice = random() % 20;
    if (dice == 0) {
      Restart();
      for (Client& it : clients) it.call = it.call->held() ? it.call : &Ask(it.request, {it.user});
    } else if (dice < 10 && clients.size() < 12) {
      const LeaseRequest request{
          .request_id = absl::StrCat(step),
          .wish = {.count = static_cast<int32_t>(random() % 3 == 0 ? 1 + random() % 4 : 1),
                   .memory_bytes = random() % 3 == 0 ? 3 * kGigabyte : 0},
          .holder = Identify(processes_.Start())};
      const std::string user = absl::StrCat("user", random() % 3);
      clients.push_back({request, user, &Ask(request, {user})});
    } else {
      end_a_holder();
    }
    Pass(0.1 * static_cast<double>(random() % 4));
    std::array<int64_t, 4> promised{};
    for (const Client& client : clients) {
      const GpuWish& wish = client.request.wish;
      for (const int32_t gpu : client.call->lease.gpus) {
        promised[gpu] += wish.exclusive() ? 8 * kGigabyte : wish.memory_bytes;
        ASSERT_EQ(Shared(gpu).withheld.empty(), !wish.exclusive()) << step;
      }
    }
    ASSERT_LE(std::ranges::max(promised), 8 * kGigabyte) << step;
  }
  for (int step = 0; step < 12; ++step) {
    Pass(1);
    end_a_holder();
  }
  Pass(2);
  EXPECT_GT(served, 200);
  EXPECT_TRUE(clients.empty());
  EXPECT_TRUE(leases().List().empty());
}

}  // namespace
}  // namespace gpuyard::server
