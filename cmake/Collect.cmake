# Copies cargo's results from the folder FROM to TO/bin and TO/lib, and has the tool fill TO/share. Library.cmake runs
# this script in every build, with the paths of the binutils in NM, LD, OBJCOPY and AR.
cmake_minimum_required(VERSION 3.21)

file(MAKE_DIRECTORY "${TO}/bin" "${TO}/lib")
file(COPY_FILE "${FROM}/gxcl" "${TO}/bin/gxcl" ONLY_IF_DIFFERENT)
file(COPY_FILE "${FROM}/libgxcl.so" "${TO}/lib/libgxcl.so.0" ONLY_IF_DIFFERENT)
file(CREATE_LINK libgxcl.so.0 "${TO}/lib/libgxcl.so" SYMBOLIC)

# Each shell finds its completions at one of these paths, and man finds the pages, if the prefix is one that it searches.
set(shells bash fish zsh)
set(completion_files bash-completion/completions/gxcl fish/vendor_completions.d/gxcl.fish zsh/site-functions/_gxcl)
foreach(shell completion_file IN ZIP_LISTS shells completion_files)
  cmake_path(GET completion_file PARENT_PATH folder)
  file(MAKE_DIRECTORY "${TO}/share/${folder}")
  execute_process(COMMAND_ERROR_IS_FATAL ANY
    COMMAND "${TO}/bin/gxcl" completions ${shell} OUTPUT_FILE "${TO}/share/${completion_file}")
endforeach()
execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND "${TO}/bin/gxcl" man --output "${TO}/share/man/man1")

# Every Rust static library holds a copy of Rust's standard library, so two of them in one program collide. Ours is
# therefore prelinked into one object, in which only the C interface is global.
if("${FROM}/libgxcl.a" IS_NEWER_THAN "${TO}/lib/libgxcl.a")
  # Asking for the shared library's exports makes the linker take only those members of the archive that they need.
  execute_process(COMMAND_ERROR_IS_FATAL ANY
    COMMAND "${NM}" --dynamic --defined-only "${FROM}/libgxcl.so" OUTPUT_VARIABLE symbol_table)
  string(REGEX MATCHALL "(gxcl|ds4_)[A-Za-z0-9_]+" exports "${symbol_table}")
  list(TRANSFORM exports PREPEND "--undefined=" OUTPUT_VARIABLE export_options)

  set(object "${TO}/lib/gxcl.o")
  execute_process(COMMAND_ERROR_IS_FATAL ANY
    COMMAND "${LD}" -r --force-group-allocation ${export_options} "${FROM}/libgxcl.a" -o "${object}")
  execute_process(COMMAND_ERROR_IS_FATAL ANY
    COMMAND "${OBJCOPY}" --wildcard "--keep-global-symbol=gxcl*" "--keep-global-symbol=ds4_*" --strip-debug
            --remove-section=.llvmbc --remove-section=.llvmcmd "${object}")
  file(REMOVE "${TO}/lib/libgxcl.a")
  execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND "${AR}" rcs "${TO}/lib/libgxcl.a" "${object}")
  file(REMOVE "${object}")
endif()
