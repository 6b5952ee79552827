# Prints the main source and each included file, one path a line.
#
# Run by: scan.sh, for each scan.
# Reads: the preprocessor's line markers, such as `# 1 "a.h" 1`.
# Fails if there is no marker, or if a file's name is written with escapes.

/^# [0-9]+ "/ {
  name = $0
  sub(/^[^"]*"/, "", name)
  flags = name
  sub(/"[^"]*$/, "", name)
  sub(/.*"/, "", flags)
  if (name ~ /^<.*>$/ || (count && flags !~ /^ 1/)) next
  if (name ~ /[\\\t]/) failed = 1
  if (name !~ /^\//) name = "./" name # or a program could take it for an option or an assignment
  if (!(name in seen)) print name
  seen[name] = ++count
}

END { exit failed || !count }
