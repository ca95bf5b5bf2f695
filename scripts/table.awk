# Turns the output that scripts/test collected into a table of set-up by group.
# A test that is not named SETUP::GROUP::CASE counts under "other". Exits with 1 if anything failed.

function count(row, group, outcome) {
    if (!(row in has_row)) { has_row[row]; rows[++row_count] = row }
    if (!(group in has_group)) { has_group[group]; groups[++group_count] = group }
    ran[row, group]
    tally[row, group, outcome]++
    total[outcome]++
}

function cell(row, group) {
    if (!((row, group) in ran)) return "-"
    return (tally[row, group, "ok"] + 0) "/" (tally[row, group, "FAILED"] + 0) "/" (tally[row, group, "ignored"] + 0)
}

function print_line(label, row,    g, width) {
    printf "%-15s", label
    for (g = 1; g <= group_count; g++) {
        width = length(groups[g]) > 7 ? length(groups[g]) : 7
        printf " %" width "s", row == "" ? groups[g] : cell(row, groups[g])
    }
    print ""
}

BEGIN { for (n = split(setups, names, " "); n; n--) is_setup[names[n]] }

$1 == "@begin" { current = $2; failed_before = total["FAILED"] + 0 }

# A crash or a build error fails a command without failing a test.
$1 == "@end" && $2 != 0 && total["FAILED"] + 0 == failed_before { count(current, "other", "FAILED") }

$1 == "test" && match($0, / \.\.\. (ok|FAILED|ignored)/) {
    outcome = substr($0, RSTART + 5, RLENGTH - 5)
    name = $0
    sub(/^test +(\[[^]]*\] +)?/, "", name)
    if (split(name, part, "::") >= 3 && part[1] in is_setup && (part[1] == current || current == "launcher"))
        count(part[1], part[2], outcome)
    else
        count(current, "other", outcome)
}

END {
    print_line("", "")
    for (r = 1; r <= row_count; r++) print_line(rows[r], rows[r])
    printf "\nIn all: %d passed, %d failed, %d skipped.\n", total["ok"], total["FAILED"], total["ignored"]
    exit total["FAILED"] > 0 || total["ok"] == 0
}
