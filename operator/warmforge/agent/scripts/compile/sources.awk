# Reads the preprocessor's line markers, and prints the main source and each file that was included.
# Fails if there is none, or if a name is written with escapes.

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
