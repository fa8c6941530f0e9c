#include "client/cli/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <system_error>

namespace telemat::cli {
namespace {

namespace fs = std::filesystem;

template <class T>
T checked(T result) {
  if (result < 0) throw std::system_error(errno, std::generic_category());
  return result;
}

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(checked(number)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(number_); }

  int get() const { return number_; }

 private:
  int number_;
};

void write_all(int descriptor, std::initializer_list<std::span<const std::byte>> parts) {
  for (std::span<const std::byte> part : parts) {
    while (!part.empty()) part = part.subspan(checked(write(descriptor, part.data(), part.size())));
  }
}

}  // namespace

InputFile::InputFile(const std::string& path) {
  const Descriptor file(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY));
  struct stat about{};
  checked(fstat(file.get(), &about));
  if (S_ISREG(about.st_mode) && about.st_size > 0 && lseek(file.get(), 0, SEEK_CUR) == 0) {
    void* data = mmap(nullptr, about.st_size, PROT_READ, MAP_PRIVATE, file.get(), 0);
    if (data != MAP_FAILED) {
      mapped_ = {static_cast<std::byte*>(data), static_cast<std::size_t>(about.st_size)};
      return;
    }
  }
  std::size_t size = 0;
  for (ssize_t count = 1; count > 0; size += count) {
    if (size == storage_.size()) storage_.resize(std::max<std::size_t>(2 * size, 1 << 16));
    count = checked(read(file.get(), &storage_[size], storage_.size() - size));
  }
  read_ = std::span{storage_}.first(size);
}

InputFile::~InputFile() {
  if (!mapped_.empty()) munmap(mapped_.data(), mapped_.size());
}

void write_file(const std::string& path, std::initializer_list<std::span<const std::byte>> parts) {
  if (path == "-") return write_all(STDOUT_FILENO, parts);
  struct stat old{};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    return write_all(Descriptor(open(path.c_str(), O_WRONLY)).get(), parts);
  }
  if (exists) checked(access(path.c_str(), W_OK));
  const fs::path target = exists ? fs::canonical(path) : fs::path(path);
  std::string draft = (target.parent_path() / ".telemat-XXXXXX").string();
  const Descriptor file(mkstemp(draft.data()));
  try {
    const mode_t mask = umask(0);
    umask(mask);
    checked(fchmod(file.get(), exists ? old.st_mode & 0777 : 0666 & ~mask));
    write_all(file.get(), parts);
    checked(fsync(file.get()));
    checked(rename(draft.c_str(), target.c_str()));
  } catch (...) {
    unlink(draft.c_str());
    throw;
  }
}

}  // namespace telemat::cli
