// Links over the CUDA backend, on machines that are wired in different ways.
#include "server/scheduler/links.h"

#include "tests/stand_in/node.h"

namespace telemat::stand_in {
namespace {

constexpr std::size_t kRelayBytes = 4096;
/// Several times round the ring, and no whole number of its pieces.
constexpr std::size_t kTensorBytes = 3 * kRelayBytes + 77;

/// A pattern that goes up to one device, across a link, and down from the other.
class Trip {
 public:
  Trip(const Node& node, Links& links, std::size_t source, std::size_t destination)
      : parcel_(*node.devices[source], kTensorBytes, source * kGpus + destination),
        from_(must(node.devices[source]->allocate(kTensorBytes))),
        to_(must(node.devices[destination]->allocate(kTensorBytes))) {
    Device& writer = *node.devices[source];
    Device& reader = *node.devices[destination];
    must(writer.copy(Stream::kUpload, from_.get(), parcel_.sent(), kTensorBytes));
    must(links.wait(source, destination, *must(writer.record(Stream::kUpload))));
    must(links.copy(source, from_.get(), destination, to_.get(), kTensorBytes));
    must(reader.wait(Stream::kDownload, *must(reader.record(Stream::kPeer))));
    must(reader.copy(Stream::kDownload, parcel_.returned(), to_.get(), kTensorBytes));
    end_ = must(reader.record(Stream::kDownload));
  }

  /// Waits for the destination alone, which must be enough to free both buffers.
  bool arrives() {
    await(*end_);
    from_.reset();
    to_.reset();
    return parcel_.intact();
  }

 private:
  Parcel parcel_;
  Buffer from_;
  Buffer to_;
  std::unique_ptr<Event> end_;
};

struct Wiring {
  const char* name;
  /// A row for each source and a column for each destination: d is direct, and r is relayed.
  const char* matrix;
  const char* note = "";  ///< Part of what each relayed link says.
  Topology topology{};
  std::vector<int> ordinals{0, 1, 2, 3};
  Errors errors{};  ///< What CUDA answers during the probe.
  bool peer_access = true;
};

std::ostream& operator<<(std::ostream& out, const Wiring& wiring) { return out << wiring.name; }

std::vector<Wiring> wirings() {
  const std::set<Route> across{{0, 2}, {0, 3}, {1, 2}, {1, 3}, {2, 0}, {2, 1}, {3, 0}, {3, 1}};
  return {
      {"Full", ".ddd d.dd dd.d ddd."},
      {"OneWay", ".ddd d.rd dd.d ddd.", "no peer access", {.missing = {{1, 2}}}},
      {"TwoIslands", ".drr d.rr rr.d rrd.", "no peer access", {.missing = across}},
      {"Corrupting", ".ddd d.dd dd.d rdd.", "damaged", {.corrupting = {{3, 0}}}},
      {"TooManyPeers",
       ".ddd d.dd dd.r rrr.",
       "(711)",
       {.max_peers = 2},
       {0, 1, 2, 3},
       Errors(4, cudaErrorTooManyPeers)},
      {"Reordered", ".r d.", "no peer access", {.missing = {{2, 0}}}, {2, 0}},
      {"Repeated",
       ".ddd d.dd dd.d ddd.",
       "",
       {},
       {0, 0, 1, 1},
       Errors(6, cudaErrorPeerAccessAlreadyEnabled)},
      {"RepeatedOneWay",
       ".drr d.rr dd.d ddd.",
       "no peer access",
       {.missing = {{0, 1}}},
       {0, 0, 1, 1},
       Errors(3, cudaErrorPeerAccessAlreadyEnabled)},
      {.name = "Off", .matrix = ".rrr r.rr rr.r rrr.", .note = "is off", .peer_access = false},
  };
}

class Wired : public ::testing::TestWithParam<Wiring> {
 protected:
  void TearDown() override {
    node_.drain();
    EXPECT_TRUE(node_.cuda.tally().staged_bytes.empty());
    EXPECT_EQ(node_.cuda.tally().errors, GetParam().errors);
  }

  std::size_t count() const { return node_.devices.size(); }
  std::size_t cell(std::size_t source, std::size_t destination) const {
    return source * (count() + 1) + destination;
  }

  std::size_t direct_bytes(std::size_t source, std::size_t destination) const {
    const std::vector<int>& gpus = GetParam().ordinals;
    return node_.cuda.tally().direct_bytes[{gpus[source], gpus[destination]}];
  }

  Node node_{GetParam().ordinals, GetParam().topology};
  Links links_ = must(Links::probe(node_.devices, GetParam().peer_access, kRelayBytes));
};

TEST_P(Wired, ReportsTheMatrix) {
  std::string matrix(cell(count(), 0) - 1, ' ');
  for (std::size_t i = 0; i < count(); ++i) matrix[cell(i, i)] = '.';
  for (const PeerLink& link : links_.report()) {
    matrix[cell(link.source, link.destination)] = link.direct ? 'd' : 'r';
    EXPECT_EQ(link.note.empty(), link.direct);
    EXPECT_TRUE(link.direct || link.note.find(GetParam().note) != std::string::npos) << link.note;
  }
  EXPECT_EQ(matrix, GetParam().matrix);
  EXPECT_EQ(node_.cuda.tally().access_calls > 0, GetParam().peer_access);
}

TEST_P(Wired, LeavesEveryDeviceUsable) {
  EXPECT_EQ(cudaPeekAtLastError(), cudaSuccess);
  for (const auto& device : node_.devices) {
    EXPECT_TRUE(device->allocate(device->capacity_bytes()).ok());
  }
}

TEST_P(Wired, CarriesEachPairByTheRouteThatItReports) {
  for (const PeerLink& link : links_.report()) {
    SCOPED_TRACE(absl::StrCat(link.source, " to ", link.destination));
    const bool two_gpus = GetParam().ordinals[link.source] != GetParam().ordinals[link.destination];
    const std::size_t before = direct_bytes(link.source, link.destination);
    EXPECT_TRUE(Trip(node_, links_, link.source, link.destination).arrives());
    EXPECT_EQ(direct_bytes(link.source, link.destination) - before,
              link.direct && two_gpus ? kTensorBytes : 0);
  }
}

// So several sources share each destination's ring, and each source feeds several rings.
TEST_P(Wired, CarriesAllPairsAtOnce) {
  for (const bool newest_first : {false, true}) {
    std::vector<Trip> trips;
    trips.reserve(count() * count());
    for (std::size_t i = 0; i < count() * count(); ++i) {
      trips.emplace_back(node_, links_, i / count(), i % count());
    }
    for (std::size_t i = 0; i < trips.size(); ++i) {
      EXPECT_TRUE(trips[newest_first ? trips.size() - 1 - i : i].arrives()) << i;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Links, Wired, ::testing::ValuesIn(wirings()),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace telemat::stand_in
