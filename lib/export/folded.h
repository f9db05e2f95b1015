/* Folded stacks, as flame graph tools read them: "comm;root;...;leaf COUNT". */
#pragma once

#include "export/call-tree.h"

/*
 * Writes each distinct line of a call_tree_breakdown() once. Write errors stay in `file`, for the
 * caller to check. Several machines that add up by CPU time count microseconds, not samples.
 */
int folded_write(const struct query *query, const struct breakdown *breakdown, FILE *file,
		 struct error *err);
