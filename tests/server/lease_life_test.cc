// How long a lease lasts.

#include "tests/server/lease_fixture.h"

namespace gpuyard::server {
namespace {

using std::chrono::seconds;

class LeaseLifeTest : public LeaseTest {
 protected:
  // As `lease run` does. Returns the command.
  int32_t RunUnder(const Call& call, int32_t wrapper) {
    const int32_t command = processes_.Start(wrapper);
    Must(Renew({.id = call.lease.id, .command = Identify(command)}));
    return command;
  }

  // As `$(gpuyard free-gpu | cat)` does. `parent` is the shell, or a subshell that names it.
  Call& FreeGpu(int32_t shell, int32_t count = 1, int32_t parent = 0) {
    const int32_t subshell = processes_.Start(parent == 0 ? shell : parent);
    const int32_t asker = processes_.Start(subshell);
    const int32_t reader = processes_.Start(subshell);
    Pass(1.25);  // The server sees them before it hears from them.
    Call& call =
        Ask({.wish = {.count = count}, .holder = Identify(shell), .replace_finished = true},
            {.user = "ann", .pid = asker});
    for (const int32_t pid : {asker, reader, subshell}) {
      if (call.held()) Kill(pid);
    }
    return call;
  }

  std::string Notices(const Call& call) {
    std::string kinds;
    for (const LeaseNotice& notice : Now(call).notices) absl::StrAppend(&kinds, notice.kind, " ");
    return kinds;
  }
};

TEST_F(LeaseLifeTest, ADeadHoldersGpusComeBackButNotWhileAChildIsOnThem) {
  const int32_t holder = processes_.Start();
  const Call& call = AskAs(holder);
  const Call& next = Ask();
  const int32_t child = processes_.Start(holder);
  processes_.Start(holder, "sleep");
  Pass(100);
  Occupy(0, child);
  Kill(holder);
  Pass(100);
  EXPECT_EQ(Now(call).state, State::kEnding);
  EXPECT_EQ(leases().LeaseOf(0, child)->id, call.lease.id);
  EXPECT_NE(next.lease.cause.find(absl::StrCat("until python (pid ", child)), std::string::npos);
  Kill(child);
  Pass(1.5);
  EXPECT_TRUE(next.held());
  EXPECT_EQ(Renew({call.lease.id}).status().message(),
            absl::StrCat("lease ", call.lease.id, " has ended: its holder has ended"));
}

TEST_F(LeaseLifeTest, AReusedPidIsNotTheHolder) {
  const int32_t holder = processes_.Start();
  const ProcessIdentity identity = Identify(holder);
  const Call& call = AskAs(holder);
  processes_.Replace(holder);
  Pass(1.5);
  EXPECT_EQ(Now(call).state, State::kEnded);
  EXPECT_EQ(ErrorReason(Ask({.holder = identity}).status), "HOLDER_GONE");
}

TEST_F(LeaseLifeTest, WithoutAListOfProcessesAnyOfTheHoldersMayBeOnTheGpu) {
  const int32_t holder = processes_.Start();
  const Call& call = AskAs(holder);
  const int32_t child = processes_.Start(holder);
  Pass(2);
  truth_[1] = {.error = "no answer"};
  Kill(holder);
  Pass(5);
  EXPECT_EQ(Now(call).state, State::kEnding);
  Kill(child);
  Pass(1.5);
  EXPECT_EQ(Now(call).state, State::kEnded);
}

TEST_F(LeaseLifeTest, ACommandsTreeOutlivesItsWrapperAndTheServer) {
  const int32_t wrapper = processes_.Start();
  const Call& call = AskAs(wrapper);
  const int32_t command = RunUnder(call, wrapper);
  Kill(wrapper);
  const int32_t child = processes_.Start(command);
  Pass(7);
  Kill(command);
  Restart();
  EXPECT_EQ(Shared(0).withheld, "leased to ann");
  Pass(100);
  // An orphan that was never seen with its parent is known by its environment.
  const int32_t orphan = processes_.Start(child);
  processes_.live[orphan].lease_id = call.lease.id;
  Kill(child);
  Pass(100);
  EXPECT_EQ(Now(call).state, State::kHeld);
  Kill(orphan);
  Pass(1.5);
  EXPECT_EQ(Now(call).state, State::kEnded);
  Restart();
  EXPECT_TRUE(leases().List().empty());
}

TEST_F(LeaseLifeTest, TheHoldersReleaseWaitsForOrphansAndTheOwnersDoesNot) {
  const int32_t wrapper = processes_.Start();
  const Call& call = AskAs(wrapper);
  Kill(RunUnder(call, wrapper));
  processes_.Start(wrapper, "adopted");
  EXPECT_EQ(Release(call), State::kEnding);
  Kill(wrapper);
  Restart();
  Pass(100);
  EXPECT_EQ(Notices(call), "ending ");
  EXPECT_EQ(Must(Release(call.lease.id, "", {"ann"})).state, State::kEnded);
  EXPECT_EQ(Release(call), State::kEnded);
}

TEST_F(LeaseLifeTest, AProgramThatKeepsItsContextDoesNotWaitForItself) {
  const int32_t program = processes_.Start();
  const Call& first = AskAs(program, 1);
  Occupy(3, program);
  EXPECT_EQ(Release(first), State::kEnding);
  EXPECT_EQ(AskFor(3, "bob").lease.gpus, (Gpus{2, 1, 0}));
  const Call& other = AskFor(1, "bob");
  EXPECT_EQ(AskAs(program, 1).lease.gpus, Gpus{3});
  EXPECT_EQ(Now(first).state, State::kEnded);
  EXPECT_FALSE(other.held());
}

TEST_F(LeaseLifeTest, AShellsLoopNeverWaitsForItsFinishedLeases) {
  const int32_t shell = processes_.Start();
  processes_.Start(shell, "older job");
  for (int i = 0; i < 3; ++i) {
    EXPECT_TRUE(FreeGpu(shell, 4).held());
    const int32_t job = processes_.Start(shell);
    Pass(2);
    Kill(job);
  }
  EXPECT_EQ(leases().List().size(), 1);
}

TEST_F(LeaseLifeTest, AShellsBackgroundJobsKeepTheirGpusBeforeTheyTouchThem) {
  const int32_t shell = processes_.Start();
  Gpus jobs;
  for (const int32_t gpu : {3, 2, 1, 0}) {
    const Call& call = FreeGpu(shell);
    EXPECT_EQ(call.lease.gpus, Gpus{gpu});
    jobs.push_back(processes_.Start(gpu == 1 ? FakeProcesses::kInit : shell));
    if (gpu == 1) processes_.live[jobs.back()].visible_devices = "GPU-a1";
    if (gpu == 2) Restart();
  }
  const Call& fifth = FreeGpu(shell);
  Pass(100);
  EXPECT_TRUE(fifth.lease.cause.ends_with(absl::StrCat("while job (pid ", jobs[0], ") runs")));
  Kill(jobs[1]);
  Pass(0.5);
  EXPECT_EQ(fifth.lease.gpus, Gpus{2});
  Kill(shell);
  Pass(1.5);
  ASSERT_EQ(leases().List().size(), 1);
  EXPECT_EQ(leases().List()[0]->gpus, Gpus{1});
  Kill(jobs[2]);
  Pass(1.5);
  EXPECT_TRUE(leases().List().empty());
}

TEST_F(LeaseLifeTest, WhatOthersStartWithTheSameGpuVisibleIsNoJobOfAShell) {
  const int32_t shell = processes_.Start();
  const auto start_seeing_gpu = [&](int32_t parent) {
    processes_.live[processes_.Start(parent)].visible_devices = "GPU-a3";
  };
  const Call& before = AskFor(4);
  const int32_t asker = processes_.Start(shell);
  const Call& first =
      Ask({.holder = Identify(shell), .replace_finished = true}, {"ann", false, asker});
  start_seeing_gpu(FakeProcesses::kInit);
  Release(before);
  ASSERT_TRUE(first.held());
  Kill(asker);
  start_seeing_gpu(processes_.Start(FakeProcesses::kInit, "other shell"));
  start_seeing_gpu(processes_.self.pid);
  EXPECT_TRUE(FreeGpu(shell, 4).held());
}

TEST_F(LeaseLifeTest, SubshellsThatAskForOneShellKeepTheirLeasesWhileTheyLive) {
  const int32_t shell = processes_.Start();
  const int32_t first = processes_.Start(shell);
  const int32_t second = processes_.Start(shell);
  EXPECT_EQ(FreeGpu(shell, 1, first).lease.gpus, Gpus{3});
  EXPECT_EQ(FreeGpu(shell, 1, second).lease.gpus, Gpus{2});
  EXPECT_EQ(FreeGpu(shell, 1, second).lease.gpus, Gpus{1});
  Kill(first);
  EXPECT_EQ(FreeGpu(shell, 1, second).lease.gpus, Gpus{3});
}

TEST_F(LeaseLifeTest, AShellKeepsItsUnusedLeasesUnlessItWouldWaitForItself) {
  const int32_t shell = processes_.Start();
  const Call& first = FreeGpu(shell, 2);
  EXPECT_EQ(FreeGpu(shell, 2).lease.gpus, (Gpus{1, 0}));
  const Call& other = AskFor(1, "bob");
  Pass(100);
  const Call& third = FreeGpu(shell, 2);
  EXPECT_EQ(third.lease.gpus, first.lease.gpus);
  EXPECT_EQ(Notices(third), "replaced ");
  EXPECT_FALSE(other.held());
}

TEST_F(LeaseLifeTest, ARequestThatFailsCostsItsShellNoLease) {
  const int32_t shell = processes_.Start();
  const Call& others = AskFor(1, "bob");
  const Call& first = Ask({.holder = Identify(shell), .replace_finished = true});
  const auto ask_for_all = [&](int wait) -> const Call& {
    return Ask({.wish = {.count = 4},
                .wait = seconds(wait),
                .holder = Identify(shell),
                .replace_finished = true});
  };
  for (const int wait : {0, 5}) {
    const Call& failed = ask_for_all(wait);
    Pass(10);
    EXPECT_EQ(ErrorReason(failed.status), wait == 0 ? "GPUS_TAKEN" : "LEASE_TIMEOUT");
    EXPECT_EQ(Now(first).state, State::kHeld);
  }
  const Call& served = ask_for_all(5);
  Release(others);
  Pass(1);
  EXPECT_TRUE(served.held());
}

TEST_F(LeaseLifeTest, AnExportedLeaseWithNoJobGoesToWhoeverWaits) {
  const ProcessIdentity shell = Identify(processes_.Start());
  const Call& first = Ask({.wish = {.count = 3}, .holder = shell, .replace_finished = true});
  Ask({.holder = shell, .replace_finished = true, .exported_uuids = {"GPU-a3"}});
  Pass(100);
  EXPECT_EQ(Now(first).state, State::kHeld);
  const Call& hasty = Ask({.wait = Clock::duration()}, {"bob"});
  Pass(1);
  EXPECT_TRUE(hasty.held());
}

TEST_F(LeaseLifeTest, AShellsLoopStaysWithinItsQuota) {
  options_.quota_gpus = 1;
  Restart();
  const int32_t shell = processes_.Start();
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(FreeGpu(shell).held());
  EXPECT_EQ(leases().List().size(), 1);
  const int32_t job = processes_.Start(shell);
  const Call& next = FreeGpu(shell);
  EXPECT_TRUE(next.lease.cause.starts_with("the quota of ann, 1 GPU")) << next.lease.cause;
  Kill(job);
  Pass(2);
  EXPECT_TRUE(next.held());
}

TEST_F(LeaseLifeTest, AnotherUsersProcessCannotKeepALeaseByNamingIt) {
  const int32_t holder = processes_.Start();
  const Call& call = AskAs(holder);
  SeenProcess& stranger = processes_.live[processes_.Start()];
  stranger.lease_id = call.lease.id;
  ++stranger.uid;
  Kill(holder);
  Pass(1.5);
  EXPECT_EQ(Now(call).state, State::kEnded);
}

TEST_F(LeaseLifeTest, NoLeaseEndsBeforeItsWatcherHasLookedOrFallenSilent) {
  const int32_t holder = processes_.Start();
  const Call& call = AskAs(holder);
  const auto report = [&](ProcessReport found) {
    leases().Renew({"ann"}, {.id = call.lease.id, .report = std::move(found)}, [](const auto&) {});
  };
  report({.look = 1});
  Kill(holder);
  Pass(3);
  report({.look = 1});  // Its search began while the holder lived.
  Pass(3);
  EXPECT_EQ(Now(call).state, State::kHeld);
  const int32_t job = processes_.Start();
  report({.processes = {Identify(job)}, .look = 2});
  Pass(7);
  Restart();
  Pass(100);
  EXPECT_EQ(Now(call).state, State::kHeld);
  Kill(job);
  Pass(1.5);
  EXPECT_EQ(Now(call).state, State::kEnded);
}

TEST_F(LeaseLifeTest, AnAdminsLimitEndsALeaseWhateverItsWatcherReports) {
  options_.max_length = seconds(8);
  Restart();
  const Call& call = Ask({.duration = seconds(2)});
  const ProcessReport report{.processes = {Identify(processes_.Start())}};
  Must(Renew({.id = call.lease.id, .report = report}));
  Pass(6);
  EXPECT_EQ(Now(call).state, State::kEnding);
  Pass(3.5);
  EXPECT_EQ(Now(call).state, State::kEnded);
}

TEST_F(LeaseLifeTest, AGrantThatIsNeverConfirmedIsReleasedUnlessItIsInUse) {
  confirming_ = false;
  const int32_t user = processes_.Start();
  const Call& lost = Ask();
  const Call& used = AskAs(user, 1);
  Occupy(2, user);
  Pass(14);
  Restart();
  Pass(34);
  EXPECT_EQ(Now(lost).state, State::kHeld);
  Pass(3);
  EXPECT_EQ(Now(lost).state, State::kEnded);
  EXPECT_EQ(Now(used).state, State::kEnding);
  EXPECT_EQ(Must(Renew({used.lease.id})).state, State::kHeld);
}

TEST_F(LeaseLifeTest, AHolderThatCannotBeSeenSendsHeartbeats) {
  const Call& call = Ask({.holder = ProcessIdentity{"boot", 8, 12345, 1}});
  EXPECT_TRUE(call.lease.by_heartbeat);
  for (int i = 0; i < 5; ++i) {
    Pass(9);
    EXPECT_EQ(Must(Renew({call.lease.id})).state, State::kHeld);
  }
  Restart();
  Pass(29);
  EXPECT_EQ(Must(Renew({call.lease.id})).state, State::kHeld);
  const int32_t contained = processes_.Start();
  Occupy(3, contained, kMiB, "uid:100000");
  Pass(12);
  EXPECT_EQ(Notices(call), "ending ");
  Kill(contained);
  Pass(2);
  EXPECT_EQ(Now(call).state, State::kEnded);
}

TEST_F(LeaseLifeTest, OnlyReservationsOutliveAReboot) {
  const Call& held = Ask();
  const Call& timed = Ask({.duration = seconds(100)});
  processes_.self.boot_id = "another";
  Restart();
  Pass(2);
  EXPECT_EQ(Now(held).state, State::kEnded);
  EXPECT_EQ(Now(timed).expire_time, timed.lease.expire_time);
}

TEST_F(LeaseLifeTest, AReservationIsRenewedUpToTheCap) {
  options_.max_length = seconds(100);
  Restart();
  EXPECT_EQ(ErrorReason(Ask({.duration = seconds(101)}).status), "LEASE_TOO_LONG");
  const Call& timed = Ask({.duration = seconds(30)});
  const Call& untimed = Ask();
  Pass(29);
  const auto extend = [&](const Call& call, int by) {
    return ErrorReason(Renew({.id = call.lease.id, .duration = seconds(by)}).status());
  };
  EXPECT_EQ(extend(untimed, 1), "INVALID_REQUEST");
  EXPECT_EQ(extend(timed, 72), "LEASE_TOO_LONG");
  EXPECT_EQ(extend(timed, 40), "");
  Restart();
  const int32_t job = processes_.Start();
  Occupy(3, job);
  Pass(39);
  EXPECT_EQ(Notices(timed), "");
  Pass(2);
  EXPECT_EQ(extend(timed, 1), "LEASE_ENDING");
  Kill(job);
  Pass(29);
  EXPECT_EQ(Now(timed).state, State::kEnded);
  EXPECT_EQ(Now(untimed).state, State::kHeld);
  Pass(3);
  EXPECT_TRUE(Renew({untimed.lease.id}).status().message().ends_with("limit of 1m40s"));
}

TEST_F(LeaseLifeTest, OnlyTheHolderOrAnAdminRenewsOrReleases) {
  const Call& anns = Ask();
  const Call& nobodys = Ask({}, {"anonymous"});
  EXPECT_EQ(ErrorReason(Release(anns.lease.id, "", {"bob"}).status()), "NOT_HOLDER");
  EXPECT_EQ(ErrorReason(Renew({anns.lease.id, nobodys.key}, {"bob"}).status()), "NOT_HOLDER");
  EXPECT_EQ(ErrorReason(Release(nobodys.lease.id, "", {"anonymous"}).status()), "NOT_HOLDER");
  EXPECT_EQ(ErrorReason(Release("none", "", {"ann"}).status()), "LEASE_NOT_FOUND");
  EXPECT_EQ(leases().List().size(), 2);
  EXPECT_EQ(Must(Release(anns.lease.id, "", {"root", true})).cause, "root released it");
  EXPECT_TRUE(Release(nobodys.lease.id, nobodys.key, {"anonymous"}).ok());
  EXPECT_TRUE(leases().List().empty());
}

TEST_F(LeaseLifeTest, TheHolderHearsOfAnIntruderAndOfAnIdleGpu) {
  const int32_t wrapper = processes_.Start();
  const Call& call = AskAs(wrapper, 1);
  const int32_t command = RunUnder(call, wrapper);
  const int32_t intruder = processes_.Start();
  truth_[3].utilization_percent = 0;
  Occupy(3, command);
  Pass(100);
  EXPECT_EQ(Notices(call), "");
  for (int i = 0; i < 100; ++i) {
    processes_.live[command].cpu_seconds += 0.9;
    Pass(1);
  }
  EXPECT_EQ(Notices(call), "idle_gpu ");
  truth_[3].utilization_percent = 40;
  Occupy(3, intruder);
  Pass(2);
  EXPECT_EQ(Notices(call), "intruder ");
  EXPECT_EQ(leases().LeaseOf(3, intruder), nullptr);
  Kill(intruder);
  Pass(2);
  EXPECT_EQ(Notices(call), "");
}

TEST_F(LeaseLifeTest, ALeaseIsReclaimedOnlyIfAllItsGpusAreKnownToBeIdle) {
  options_.reclaim_idle_after = seconds(60);
  Restart();
  const Call& partly = AskFor(2);
  const Call& idle = Ask();
  const Call& unknown = Ask();
  truth_[3].utilization_percent = 50;
  truth_[0] = {};
  Pass(59);
  EXPECT_EQ(Now(idle).state, State::kHeld);
  Pass(3);
  EXPECT_EQ(Now(idle).state, State::kEnded);
  EXPECT_EQ(Now(partly).state, State::kHeld);
  EXPECT_EQ(Now(unknown).state, State::kHeld);
}

TEST_F(LeaseLifeTest, SubscribersHearOfGrantsAndEnds) {
  std::vector<std::pair<State, bool>> heard;
  leases().Subscribe(
      [&](const Lease& lease) { heard.emplace_back(lease.state, lease.grant_time.has_value()); });
  const Call& call = AskFor(4);
  Ask({.wait = Clock::duration()});
  Release(call);
  EXPECT_EQ(heard,
            (decltype(heard){{State::kHeld, true}, {State::kEnded, false}, {State::kEnded, true}}));
}

}  // namespace
}  // namespace gpuyard::server
