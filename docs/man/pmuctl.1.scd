pmuctl(1)

# NAME

pmuctl - show where the CPU time went

# SYNOPSIS

*pmuctl* [_OPTIONS_] [_VERB_]

# DESCRIPTION

*pmuctl* answers questions about what *pmud*(8) recorded, whether or not it is
running. Reading the service's store needs root or the group *pmud*. Options go
before or after the verb; without a verb it shows the *status*.

# VERBS

@verbs pmuctl

# OPTIONS OF EVERY VERB

@flags pmuctl

# SELECTING

@page pmuctl.md Selecting

# RANKING AND GROUPING

@page pmuctl.md Ranking and grouping

# PUSHING TO A FLEET

@page push.md What is sent

# IN A TERMINAL

@page pmuctl.md In a terminal

# EXIT STATUS

0 on success, and 1 on failure, with one line that names the cause. A stopped
daemon and an empty selection are successes. *record* passes on the status of
its command, and *diff --fail-above* exits with 2 for a regression.

# EXAMPLES

Which service was busy during an incident:

	pmuctl query --since 03:00 --until 03:15 --by unit

Everything known about one function:

	pmuctl query --since 1h --symbol foo

Stacks for a flame graph:

	pmuctl export --since 1h --unit api -o api.folded

# SEE ALSO

*pmud*(8), *pmud.conf*(5), and the pages in _/usr/share/doc/pmud/docs_, where
_pmuctl.md_ has the JSON keys.
