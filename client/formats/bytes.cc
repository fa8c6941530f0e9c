#include "client/formats/bytes.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cstdlib>

#include "client/formats/descriptor.h"
#include "core/error.h"

namespace telemat::formats {
namespace {

constexpr std::size_t kMostSpooledInMemory = std::size_t{32} << 20;
constexpr std::size_t kSpoolWriteBytes = std::size_t{1} << 20;

/// /tmp is often memory, which is what a spool is to spare.
std::string spool_folder() {
  const char* const chosen = std::getenv("TMPDIR");  // NOLINT(concurrency-mt-unsafe)
  if (chosen != nullptr && *chosen != '\0') return chosen;
  return access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

}  // namespace

Bytes::Bytes(std::string text) {
  const auto owned = std::make_shared<const std::string>(std::move(text));
  owner_ = owned;
  span_ = std::as_bytes(std::span{*owned});
}

Bytes Bytes::map(int descriptor, std::size_t size) {
  void* const start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  Bytes bytes;
  if (start == MAP_FAILED) return bytes;
  bytes.owner_ = std::shared_ptr<void>(start, [size](void* mapped) { munmap(mapped, size); });
  bytes.mapping_ = {static_cast<std::byte*>(start), size};
  bytes.span_ = bytes.mapping_;
  return bytes;
}

Bytes Bytes::of_file(const std::string& path) {
  const Descriptor file(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat about{};
  checked(fstat(file.get(), &about));
  if (S_ISREG(about.st_mode) && about.st_size > 0 && lseek(file.get(), 0, SEEK_CUR) == 0) {
    if (Bytes mapped = map(file.get(), about.st_size); mapped.size() > 0) return mapped;
  }
  Spool spool;
  std::string block(kSpoolWriteBytes, '\0');
  while (const std::size_t count = checked(read(file.get(), block.data(), block.size()))) {
    spool.append({block.data(), count});
  }
  return spool.finish();
}

Bytes Bytes::part(std::size_t offset, std::size_t size) const {
  Bytes less = *this;
  less.span_ = span_.subspan(offset, size);
  return less;
}

void Bytes::evict() const {
  if (!mapping_.empty()) madvise(mapping_.data(), mapping_.size(), MADV_DONTNEED);
}

Spool::~Spool() {
  if (file_ >= 0) close(file_);
}

void Spool::append(std::string_view bytes) {
  const std::size_t most = file_ < 0 ? kMostSpooledInMemory : kSpoolWriteBytes;
  if (pending_.size() + bytes.size() > most) flush();
  pending_ += bytes;
}

void Spool::flush() try {
  const bool first = file_ < 0;
  if (first) {
    folder_ = spool_folder();
    std::string path = folder_ + "/telemat-XXXXXX";
    file_ = checked(mkostemp(path.data(), O_CLOEXEC));
    unlink(path.c_str());
  }
  write_all(file_, pending_);
  written_ += pending_.size();
  pending_.clear();
  if (first) pending_.shrink_to_fit();
} catch (const std::system_error& failure) {
  throw std::system_error(failure.code(), "it needs a temporary file in " + quote(folder_) +
                                              ", which TMPDIR can change");
}

Bytes Spool::finish() {
  if (file_ < 0) return Bytes(std::move(pending_));
  flush();
  Bytes mapped = Bytes::map(file_, written_);
  if (mapped.size() != written_) throw std::system_error(errno, std::generic_category());
  return mapped;
}

}  // namespace telemat::formats
