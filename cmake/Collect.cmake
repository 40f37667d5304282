# A script: brings cargo's results in FROM to TO/bin and TO/lib.
cmake_minimum_required(VERSION 3.21)

file(MAKE_DIRECTORY "${TO}/bin" "${TO}/lib")
file(COPY_FILE "${FROM}/gxcl" "${TO}/bin/gxcl" ONLY_IF_DIFFERENT)
file(COPY_FILE "${FROM}/libgxcl.so" "${TO}/lib/libgxcl.so.0" ONLY_IF_DIFFERENT)
file(CREATE_LINK libgxcl.so.0 "${TO}/lib/libgxcl.so" SYMBOLIC)

# Every Rust static library holds the standard library, so two of them collide. Ours becomes one object in which
# only the C interface is visible.
if("${FROM}/libgxcl.a" IS_NEWER_THAN "${TO}/lib/libgxcl.a")
  set(object "${TO}/lib/gxcl.o")
  execute_process(COMMAND_ERROR_IS_FATAL ANY
    COMMAND "${LD}" -r --force-group-allocation --whole-archive "${FROM}/libgxcl.a" -o "${object}")
  execute_process(COMMAND_ERROR_IS_FATAL ANY
    COMMAND "${OBJCOPY}" --wildcard "--keep-global-symbol=gxcl*" "--keep-global-symbol=ds4_*" --strip-debug
            --remove-section=.llvmbc --remove-section=.llvmcmd "${object}")
  file(REMOVE "${TO}/lib/libgxcl.a")
  execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND "${AR}" rcs "${TO}/lib/libgxcl.a" "${object}")
  file(REMOVE "${object}")
endif()
