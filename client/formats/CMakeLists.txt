telemat_library(formats
  SOURCES bytes.cc cells.cc columns.cc complaints.cc delimited.cc dialect.cc elements.cc encoding.cc
          gzip.cc heading.cc keys.cc labels.cc layout.cc matrix_market.cc npy.cc numbers.cc
          output_file.cc read.cc records.cc safetensors.cc words.cc write.cc zip.cc
  PUBLIC telemat::core
  PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB PkgConfig::libzip)
if(ICONV_LIBRARY)
  target_link_libraries(telemat_formats PRIVATE ${ICONV_LIBRARY})
endif()
