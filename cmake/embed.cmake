# Writes OUTPUT, a source file that defines embedded_headers() from the list FILES.

set(text "#include \"kernels/cuda/source.h\"\n\nnamespace telemat::cuda {\n\n")
string(APPEND text "std::span<const Header> embedded_headers() {\n")
string(APPEND text "  static constexpr Header kHeaders[] = {\n")
foreach(path IN LISTS FILES)
  file(READ ${path} content)
  cmake_path(GET path FILENAME name)
  string(APPEND text "{\"${name}\", R\"embedded(${content})embedded\"},\n")
endforeach()
string(APPEND text "  };\n  return kHeaders;\n}\n\n}  // namespace telemat::cuda\n")
file(WRITE ${OUTPUT} "${text}")
