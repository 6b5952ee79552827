"""Which headers a compile reads, and what is in them."""

from tests.equivalence.comparison import Case, each

test_case = each(
    {
        "an edited header": Case(
            "${CMAKE_C_COMPILER_LAUNCHER-} gcc -c main.c; gcc main.o; ./a.out",
            {"main.c": '#include <stdio.h>\n#include "v.h"\nint main(){printf("%d",V);}', "v.h": "#define V 1\n"},
            {"v.h": "#define V 2\n"},
        )
    }
)
