#include <unistd.h>

#include <future>

#include "tests/client/cpp/support.h"

namespace gpuyard::test {
namespace {

TEST(LeaseTest, LastsWhileAHandleDoes) {
  const Server server;
  const Pool pool = server.Connect();
  std::optional<Lease> copy;
  {
    const Lease lease = Must(pool.AcquireLease({.wish = {.count = 2}, .purpose = "tests"}));
    EXPECT_EQ(lease.visible_devices(), lease.gpus().at(0).uuid + "," + lease.gpus().at(1).uuid);
    copy = lease;
  }
  const LeaseInfo listed = Must(pool.Leases()).at(0);
  EXPECT_EQ(listed.id, copy->id());
  EXPECT_EQ(listed.purpose, "tests");
  EXPECT_EQ(listed.holder_pid, getpid());
  EXPECT_EQ(ErrorReason(pool.AcquireLease({.wait = 0s}).status()), "GPUS_TAKEN");
  EXPECT_EQ(ErrorReason(pool.AcquireLease({.wait = 10ms, .timeout = 60s}).status()),
            "LEASE_TIMEOUT");
  copy.reset();
  EXPECT_THAT(Must(pool.Leases()), IsEmpty());
}

TEST(LeaseTest, QueuedCommandsAreListed) {
  const Server server;
  const Pool pool = server.Connect();
  const std::string cli =
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("gpuyard").string() +
      " --address " + server.address();
  const std::string script = cli + " queue add --name mine --for 1h -- false >/dev/null; " + cli +
                             " queue wait 1 2>/dev/null";
  const int status = std::system(script.c_str());  // NOLINT(bugprone-command-processor)
  EXPECT_EQ(WEXITSTATUS(status), 1);
  const CommandInfo listed = Must(pool.Commands({.states = {"failed"}})).at(0);
  EXPECT_EQ(listed.name, "mine");
  EXPECT_EQ(listed.exit_status, 1);
  EXPECT_EQ(listed.time_limit, 1h);
  EXPECT_EQ(listed.gpus.size(), 1);
  EXPECT_THAT(Must(pool.Commands({.states = {"waiting"}})), IsEmpty());
}

TEST(LeaseTest, AWaiterHearsItsPlaceAndCanLeave) {
  const Server server;
  const Pool pool = server.Connect();
  const Lease both = Must(pool.AcquireLease({.wish = {.count = 2}}));
  std::stop_source leave;
  const auto on_wait = [&](const LeaseInfo& place) {
    EXPECT_EQ(place.queue_position, 1);
    leave.request_stop();
  };
  EXPECT_TRUE(absl::IsCancelled(
      pool.AcquireLease({.stop = leave.get_token(), .on_wait = on_wait}).status()));
  EXPECT_TRUE(Eventually([&] { return Must(pool.Leases()).size() == 1; }));

  auto waiter = std::async([&] { return pool.AcquireLease(); });
  EXPECT_TRUE(Eventually([&] { return Must(pool.Leases()).size() == 2; }));
  EXPECT_TRUE(both.Release().ok());
  EXPECT_TRUE(both.Release().ok());
  EXPECT_EQ(ErrorReason(both.status()), "LEASE_NOT_FOUND");
  EXPECT_EQ(Must(waiter.get()).gpus().size(), 1);
}

TEST(LeaseTest, ADetachedReservationSurvivesARestart) {
  Server server;
  const Pool pool = server.Connect();
  std::string id;
  {
    const Lease lease = Must(pool.AcquireLease({.duration = 1h}));
    server.Kill();
    server.Start();
    EXPECT_TRUE(lease.Renew(3h).ok());
    EXPECT_GT(lease.info().expire_time, std::chrono::system_clock::now() + 2h);
    id = lease.id();
    lease.Detach();
  }
  EXPECT_EQ(Must(pool.RenewLease(id, 1h)).state, "held");
  EXPECT_EQ(Must(pool.ReleaseLease(id)).state, "ended");
  EXPECT_EQ(ErrorReason(pool.RenewLease(id, 1h).status()), "LEASE_NOT_FOUND");
}

TEST(LeaseTest, ABookingIsListedAndCancelled) {
  const Server server;
  const Pool pool = Must(Pool::Connect(server.address()));
  const LeaseInfo::Time start =
      std::chrono::ceil<std::chrono::seconds>(std::chrono::system_clock::now() + 1h);
  const BookingOptions first_gpu = {.wish = {.devices = {"gpu:0"}}, .start = start, .duration = 2h};
  const LeaseInfo booking = Must(pool.Book(first_gpu));
  EXPECT_EQ(Must(pool.Leases()).at(0).start_time, start);
  EXPECT_EQ(booking.expire_time, start + 2h);
  EXPECT_EQ(ErrorReason(pool.Book(first_gpu).status()), "BOOKING_CLASH");
  EXPECT_EQ(Must(pool.ReleaseLease(booking.id)).state, "ended");
}

TEST(LeaseTest, InAClusterItsGpusNameTheirNode) {
  Server first;
  const Server second;
  const Pool pool = Must(Pool::Connect(first.address() + "," + second.address()));
  const Lease lease =
      Must(pool.AcquireLease({.wish = {.devices = {"/task:1/gpu:0"}}, .duration = 1h}));
  const std::string name = "/task:1/device:GPU:0";
  EXPECT_EQ(lease.gpus().at(0).name, name);
  EXPECT_EQ(lease.info().gpus.at(0).name, name);
  EXPECT_EQ(Must(pool.Leases()).at(0).gpus.at(0).name, name);
  EXPECT_EQ(Must(pool.RenewLease(lease.id(), 2h)).gpus.at(0).name, name);
  EXPECT_EQ(Must(pool.Drain(lease.gpus().at(0).name)).name, name);

  first.Kill();
  EXPECT_THAT(Must(pool.Devices()).unreachable_nodes, ElementsAre("/task:0 at " + first.address()));
}

TEST(LeaseTest, BadRequestsAreRefused) {
  const Pool pool = SharedServer().Connect();
  const auto code = [&](const LeaseOptions& options) {
    return pool.AcquireLease(options).status().code();
  };
  EXPECT_EQ(code({.wish = {.count = -1}}), absl::StatusCode::kInvalidArgument);
  EXPECT_EQ(code({.wish = {.model = "\xff"}}), absl::StatusCode::kInvalidArgument);
  EXPECT_EQ(code({.duration = 1h, .holder_pid = getpid()}), absl::StatusCode::kInvalidArgument);
  EXPECT_EQ(code({.holder_pid = -1}), absl::StatusCode::kNotFound);
}

}  // namespace
}  // namespace gpuyard::test
