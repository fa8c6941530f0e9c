// What a DataFolder does at the start.
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <tuple>

#include "server/store/data_folder.h"

namespace telemat {
namespace {

/// Leaves room to count on from any generation that is accepted.
constexpr std::uint64_t kHighestGeneration = std::uint64_t{1} << 63;

struct Unfinished {
  std::string name;
  std::uint64_t first;
  std::uint64_t last;
};

std::optional<std::uint64_t> number_after(std::string_view prefix, std::string_view name) {
  return name.starts_with(prefix) ? parse_decimal(name.substr(prefix.size())) : std::nullopt;
}

std::optional<Unfinished> parse_unfinished(std::string_view prefix, std::string_view name) {
  const std::size_t dash = name.rfind('-');
  if (dash == std::string_view::npos) return {};
  const auto first = number_after(prefix, name.substr(0, dash));
  const auto last = parse_decimal(name.substr(dash + 1));
  if (!first || !last) return {};
  return Unfinished{std::string(name), *first, *last};
}

}  // namespace

struct DataFolder::Listing {
  std::vector<FileId> live{};
  std::vector<std::string> leftovers{};  ///< Temporary and retired files.
  std::vector<Unfinished> unfinished{};
  std::vector<std::uint64_t> generation_limits{};
};

StatusOr<DataFolder::Listing> DataFolder::list() const {
  Listing listing;
  std::error_code failure;
  for (std::filesystem::directory_iterator entry(path_, failure), end; !failure && entry != end;
       entry.increment(failure)) {
    const std::string name = entry->path().filename();
    if (const std::optional<FileId> id = FileId::parse(name, kLiveEnding)) {
      listing.live.push_back(*id);
    } else if (FileId::parse(name, kTemporaryEnding) || FileId::parse(name, kRetiredEnding)) {
      listing.leftovers.push_back(name);
    } else if (const std::optional<Unfinished> record = parse_unfinished(kUndoPrefix, name)) {
      listing.unfinished.push_back(*record);
    } else if (const auto limit = number_after(kGenerationsPrefix, name)) {
      listing.generation_limits.push_back(*limit);
    }
  }
  if (failure) return disk_error("cannot list it", failure.value());
  return listing;
}

Status DataFolder::undo_unfinished(Listing& listing, Contents& contents) {
  for (const Unfinished& record : listing.unfinished) {
    const auto covered = [&](const FileId& id) {
      return record.first <= id.generation && id.generation <= record.last;
    };
    for (const FileId& id : listing.live) {
      if (!covered(id)) continue;
      RETURN_IF_ERROR(remove(id.name()));
      contents.repairs.push_back(absl::StrCat("removed ", id.name(), ", whose job did not commit"));
    }
    std::erase_if(listing.live, covered);
    RETURN_IF_ERROR(folder_.sync());
    RETURN_IF_ERROR(remove(record.name));
  }
  return OkStatus();
}

StatusOr<FileHeader> DataFolder::read_header(const FileId& id, std::uint64_t& size_bytes) const {
  ASSIGN_OR_RETURN(const DiskFile file, open_tensor(id));
  struct stat found{};
  if (fstat(file.descriptor(), &found) != 0) return read_error(errno);
  if (!S_ISREG(found.st_mode)) return error(reason::kDamagedFile, "it is not a regular file");
  size_bytes = found.st_size;
  std::string start;
  for (std::size_t wanted = kHeaderAlignment; std::min(wanted, size_bytes) > start.size();
       wanted = bytes_to_parse(start)) {
    start.resize(std::min(wanted, size_bytes));
    RETURN_IF_ERROR(file.read(0, std::as_writable_bytes(std::span{start})));
  }
  ASSIGN_OR_RETURN(FileHeader header, parse_header(start, size_bytes));
  if (file_key(header.tenant, header.name) != id.key || header.generation != id.generation) {
    return error(reason::kDamagedFile, "it holds another tensor or generation than its name says");
  }
  return header;
}

StatusOr<StoredRef> DataFolder::read_stored(const FileId& id) const {
  auto file = std::make_shared<StoredFile>(StoredFile{id});
  StatusOr<FileHeader> header = read_header(id, file->size_bytes);
  if (has_reason(header.status(), reason::kDamagedFile)) {
    file->fault = std::string(header.status().message());
  } else {
    ASSIGN_OR_RETURN(file->header, std::move(header));
  }
  return file;
}

StatusOr<DataFolder::Contents> DataFolder::recover() {
  // A process that was killed may have left changes that a power cut could still take back.
  RETURN_IF_ERROR(folder_.sync());
  ASSIGN_OR_RETURN(Listing listing, list());
  Contents contents;
  std::uint64_t& next = contents.next_generation;
  for (const std::uint64_t limit : listing.generation_limits) next = std::max(next, limit);
  if (next > 0) generations_name_ = absl::StrCat(kGenerationsPrefix, next);
  for (const FileId& id : listing.live) {
    next = std::max(next, std::min(id.generation, kHighestGeneration) + 1);
  }
  if (next > kHighestGeneration) {
    return error(reason::kDiskError, "a file's name has a generation beyond ", kHighestGeneration,
                 ", which no server gave it; move that file away");
  }

  for (const std::string& name : listing.leftovers) remove(name).IgnoreError();
  RETURN_IF_ERROR(undo_unfinished(listing, contents));
  std::ranges::sort(listing.live, std::greater{},
                    [](const FileId& id) { return std::tie(id.key, id.generation); });
  for (const FileId& id : listing.live) {
    if (contents.files.empty() || contents.files.back()->id.key != id.key) {
      ASSIGN_OR_RETURN(StoredRef file, read_stored(id));
      contents.files.push_back(std::move(file));
      continue;
    }
    const StoredFile& successor = *contents.files.back();
    const bool keep = !successor.fault.empty();
    RETURN_IF_ERROR(keep ? rename(id.name(), id.name(kSetAsideEnding)) : remove(id.name()));
    contents.repairs.push_back(absl::StrCat(keep ? "set aside " : "removed ", id.name(),
                                            ", which generation ", successor.id.generation,
                                            " has replaced"));
  }
  return contents;
}

}  // namespace telemat
