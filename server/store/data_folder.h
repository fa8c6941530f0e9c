#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "server/store/disk_file.h"
#include "server/store/stored_file.h"

namespace telemat {

/// The folder of durable tensors, which it keeps locked. A name's value is the live file with its
/// key and the highest generation. Every call blocks. Any threads may call the const ones at once,
/// and meanwhile one at a time the others.
class DataFolder {
 public:
  struct Contents {
    std::vector<StoredRef> files{};      ///< One for each name, damaged or not.
    std::uint64_t next_generation = 0;   ///< Above any that a server on this folder has given out.
    std::vector<std::string> repairs{};  ///< What was done about a crash, for the log.
  };

  struct Stale {
    FileId id;
    bool damaged = false;  ///< It is set aside, and not retired.
  };

  static StatusOr<std::unique_ptr<DataFolder>> open(const std::filesystem::path& path);

  DataFolder(std::filesystem::path path, DiskFile folder, DiskFile lock)
      : path_(std::move(path)), folder_(std::move(folder)), lock_(std::move(lock)) {}

  /// Finishes or undoes what a crash left, and reads the headers. It comes first, and is followed
  /// by `reserve_generations`.
  StatusOr<Contents> recover();

  /// Records that generations below `limit` may be given out.
  Status reserve_generations(std::uint64_t limit);

  /// Makes the temporary file, and takes its room on the disk.
  StatusOr<DiskFile> create(const FileId& id, std::uint64_t size_bytes) const;
  /// Opens a file that is live or retired.
  StatusOr<DiskFile> open_tensor(const FileId& id) const;
  /// Removes a temporary or retired file, or leaves it for the next start.
  void discard(const FileId& id, const char* ending) const;

  /// Makes the `fresh` temporary files live, all or none, and retires the files that they replace.
  /// They must be synced, and in order of generation with no other file's in between. With none, it
  /// deletes one stale file. An error means that nothing has changed, unless `failure` is then set.
  Status commit(std::span<const FileId> fresh, std::span<const Stale> stale);

  /// Not OK once it is unknown what the disk holds. No commit succeeds after that.
  const Status& failure() const { return failure_; }

 private:
  static constexpr const char* kLockName = "telemat.lock";
  /// These two start the names of empty files, which no crash can leave half written.
  static constexpr const char* kGenerationsPrefix = "telemat-generations-";
  static constexpr const char* kUndoPrefix = "telemat-undo-";

  struct Listing;

  StatusOr<Listing> list() const;
  Status undo_unfinished(Listing& listing, Contents& contents);
  StatusOr<StoredRef> read_stored(const FileId& id) const;
  StatusOr<FileHeader> read_header(const FileId& id, std::uint64_t& size_bytes) const;

  Status make_empty(const std::string& name) const;
  Status rename(const std::string& from, const std::string& to) const;
  Status remove(const std::string& name) const;

  Status publish_together(std::span<const FileId> fresh);
  Status retire(const Stale& stale) const;
  Status settle(const Status& status);

  const std::filesystem::path path_;
  const DiskFile folder_;
  const DiskFile lock_;
  std::string generations_name_;  ///< Empty if there is no such file yet.
  Status failure_;
};

}  // namespace telemat
