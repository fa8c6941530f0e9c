#include "server/local/mapper.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

namespace telemat::local {
namespace {

/// A quarter of the mappings that Linux allows a process by default.
constexpr std::size_t kMostRegions = 16384;

// The kernel's numbers, which older C libraries do not name.
constexpr int kGetSeals = 1034;
constexpr int kSealShrink = 0x2;
constexpr int kSealWrite = 0x8;
constexpr int kSealFutureWrite = 0x10;

/// A file that could shrink, or run out of huge pages, could end the server with SIGBUS.
Status check_file(int file, std::uint64_t size_bytes) {
  const auto bad = [](const auto&... parts) { return error(reason::kBadDescriptor, parts...); };
  // This comes first, since the other questions might wait on a client's own file system.
  const int seals = fcntl(file, kGetSeals);
  struct stat facts{};
  struct statfs system{};
  if (seals < 0 || fstat(file, &facts) != 0 || fstatfs(file, &system) != 0 ||
      !S_ISREG(facts.st_mode)) {
    return bad("the descriptor is not a memfd; make one with memfd_create and MFD_ALLOW_SEALING");
  }
  if (static_cast<std::uint32_t>(system.f_type) == HUGETLBFS_MAGIC) {
    return bad("the memfd is of huge pages; make it without MFD_HUGETLB");
  }
  if ((seals & kSealShrink) == 0) {
    return bad("the file is not sealed; make a memfd with MFD_ALLOW_SEALING, size it, and add ",
               "F_SEAL_SHRINK");
  }
  if ((fcntl(file, F_GETFL) & O_ACCMODE) != O_RDWR ||
      (seals & (kSealWrite | kSealFutureWrite)) != 0) {
    return bad("the memfd is not writable; send one that is open to read and write, with no seal ",
               "against writing");
  }
  if (size_bytes == 0) return bad("a region cannot be empty; share at least one byte");
  if (size_bytes > static_cast<std::uint64_t>(facts.st_size)) {
    return bad("the memfd has ", facts.st_size, " bytes, but ", size_bytes,
               " are to be shared; grow it with ftruncate first");
  }
  return OkStatus();
}

std::size_t in_whole_pages(std::size_t size_bytes) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  return (size_bytes + page - 1) / page * page;
}

}  // namespace

struct Mapper::Mapping : Region {
  Tenant tenant;
  std::size_t mapped_bytes = 0;
  Descriptor file;
  Buffer pinned{};
};

Mapper::Mapper(Engine& engine)
    : engine_(engine),
      regions_(kMostRegions, engine.limits().several_tenants),
      bytes_(engine.limits().max_shared_memory, engine.limits().several_tenants) {}

Mapper::~Mapper() {
  std::unique_lock lock(mutex_);
  emptied_.wait(lock, [&] { return regions_.used() == 0; });
}

void Mapper::map(const Sender& sender, Descriptor file, std::uint64_t size_bytes,
                 Completion<RegionRef> done) {
  const Status usable = check_file(file.get(), size_bytes);
  const StatusOr<std::uint64_t> number =
      usable.ok() ? count(sender.tenant, in_whole_pages(size_bytes)) : usable;
  if (!number.ok()) {
    file = Descriptor();
    return done(number.status());
  }
  const auto hand_over = [this, sender](Mapping* unused) {
    // The lock keeps the destructor waiting until this thread has left `post`.
    const std::scoped_lock lock(mutex_);
    workers_.post(sender, [this, unused] { unmap(std::unique_ptr<Mapping>(unused)); });
  };
  std::shared_ptr<Mapping> mapping(
      new Mapping{{*number}, sender.tenant, in_whole_pages(size_bytes), std::move(file)},
      hand_over);
  workers_.post(sender, [this, mapping = std::move(mapping), size_bytes, done = std::move(done)] {
    const Status status = map_and_pin(*mapping, size_bytes);
    if (status.ok()) return done(RegionRef(mapping));
    mapping->on_gone = [done, status] { done(status); };
  });
}

StatusOr<std::uint64_t> Mapper::count(const Tenant& tenant, std::size_t mapped_bytes) {
  const std::scoped_lock lock(mutex_);
  // A ration lets a tenant's first request be of any size, and one region could be the whole.
  const bool over_half = engine_.limits().several_tenants && mapped_bytes > bytes_.limit() / 2;
  if (over_half || !bytes_.allows(tenant, mapped_bytes)) {
    return error(over_half ? reason::kLimitExceeded : bytes_.refusal(tenant, mapped_bytes),
                 "the server maps at most ", format_bytes(bytes_.limit()),
                 " of shared memory (--max-shared-memory)", bytes_.note(), ", and has ",
                 format_bytes(bytes_.used()), ", so it cannot add ", format_bytes(mapped_bytes),
                 "; detach some, or use gRPC");
  }
  if (!regions_.allows(tenant)) {
    return error(regions_.refusal(tenant), "the server maps at most ", kMostRegions, " regions",
                 regions_.note(), "; share fewer and larger ones");
  }
  regions_.take(tenant);
  bytes_.take(tenant, mapped_bytes);
  engine_.shared_memory_bytes() += mapped_bytes;
  return ++last_number_;
}

Status Mapper::map_and_pin(Mapping& mapping, std::size_t size_bytes) const {
  void* const address = mmap(nullptr, mapping.mapped_bytes, PROT_READ | PROT_WRITE, MAP_SHARED,
                             mapping.file.get(), 0);
  if (address == MAP_FAILED) {
    const Reason& why = errno == ENOMEM ? reason::kOutOfMemory : reason::kBadDescriptor;
    return error(why, "the memfd cannot be mapped: ", last_failure(), "; use gRPC instead");
  }
  mapping.file = Descriptor();
  mapping.bytes = {static_cast<std::byte*>(address), size_bytes};
  // The driver would otherwise make the missing pages, and keep every job waiting meanwhile. An old
  // kernel refuses this, which costs only that time.
  constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE, which old headers lack.
  constexpr std::size_t kStepBytes = std::size_t{2} << 20;
  for (std::size_t at = 0; at < mapping.mapped_bytes; at += kStepBytes) {
    madvise(mapping.bytes.data() + at, std::min(kStepBytes, mapping.mapped_bytes - at),
            kPopulateWrite);
  }
  ASSIGN_OR_RETURN(mapping.pinned, engine_.pin({mapping.bytes.data(), mapping.mapped_bytes}));
  return OkStatus();
}

void Mapper::unmap(std::unique_ptr<Mapping> mapping) {
  mapping->file = Descriptor();
  mapping->pinned.reset();
  if (!mapping->bytes.empty()) munmap(mapping->bytes.data(), mapping->mapped_bytes);
  {
    const std::scoped_lock lock(mutex_);
    engine_.shared_memory_bytes() -= mapping->mapped_bytes;
    bytes_.give_back(mapping->tenant, mapping->mapped_bytes);
    regions_.give_back(mapping->tenant);
    if (regions_.used() == 0) emptied_.notify_all();
  }
  if (mapping->on_gone) mapping->on_gone();
}

}  // namespace telemat::local
