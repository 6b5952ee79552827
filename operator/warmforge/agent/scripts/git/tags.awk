# Prints `delete REF` for each tag that a shallow clone should not have, and `fetch REF:REF` for each that it lacks.
#
# Run by: clone.sh.
# Reads three files: the objects of the clone's history, the clone's tags, and the output of `git ls-remote --tags`.

FILENAME == ARGV[1] { in_history[$1] = 1; next }
FILENAME == ARGV[2] { present[$1] = 1; next }
{
  sub(/\^[{][}]$/, "", $2) # an annotated tag's second line names what it points at
  target[$2] = $1
}
END {
  for (tag in present) if (!(target[tag] in in_history)) print "delete " tag
  for (tag in target) if ((target[tag] in in_history) && !(tag in present)) print "fetch " tag ":" tag
}
