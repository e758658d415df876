# Joins the cpp blocks of Markdown files into one source file. A block that starts
# with an #include is a whole program; any other holds declarations.

BEGIN {
  print "#include <sys/epoll.h>"
  print "#include <cstdio>"
  print "#include \"weft/transport/backend.h\""
  print "#include \"weft/weft.h\""
}

/^```cpp$/ {
  getline
  program = /^#include/
  if (!program) print "namespace weft::snippet" NR " {"
  print "#line " FNR " \"" FILENAME "\""
  inside = 1
}

inside && /^```$/ {
  if (!program) print "}"
  inside = 0
}

inside { print }
