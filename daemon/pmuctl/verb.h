/* What a verb is, and what it is given. To add one: write verb-NAME.c and list it in main.c. */
#pragma once

#include "output.h"
#include "query/group.h"

/* A name means the same kind of option, with a value or without, in every verb that has it. */
struct verb_option {
	const char *name;
	char letter;       /* or 0 */
	const char *value; /* such as "FILE"; NULL for a switch */
	const char *help;
};

struct given_option {
	const char *name;
	const char *value; /* "" for a switch */
};

struct invocation {
	const struct verb *verb;
	const char *store; /* --store, else $PMUD_STORE, else the default */
	struct selection selection;
	char **arguments; /* ends with NULL */
	size_t n_arguments;
	struct given_option *options; /* in the order given */
	size_t n_options;
	struct output *out;
};

struct verb {
	const char *name;
	const char *summary;
	const char *usage; /* of the arguments, such as "FILE"; NULL without any */
	size_t min_arguments;
	size_t max_arguments;
	bool selects;                      /* takes the selection flags */
	bool reads_fleet;                  /* takes --fleet instead of --store */
	bool runs_command;                 /* its first argument ends the options */
	const struct verb_option *options; /* ends with an empty one; may be NULL */
	/* The exit status, or a negative errno: then `err` is all that the user sees. */
	int (*run)(struct invocation *call, struct error *err);
};

extern const struct verb verb_annotate;
extern const struct verb verb_branches;
extern const struct verb verb_changes;
extern const struct verb verb_counters;
extern const struct verb verb_diff;
extern const struct verb verb_doctor;
extern const struct verb verb_events;
extern const struct verb verb_export;
extern const struct verb verb_boost;
extern const struct verb verb_import;
extern const struct verb verb_pause;
extern const struct verb verb_resume;
extern const struct verb verb_memory;
extern const struct verb verb_push;
extern const struct verb verb_query;
extern const struct verb verb_record;
extern const struct verb verb_sql;
extern const struct verb verb_status;
extern const struct verb verb_vacuum;
extern const struct verb verb_verify;
extern const struct verb verb_web;

/* The last value given, "" for a switch, or NULL. */
const char *option_value(const struct invocation *call, const char *name);

/* These leave `value` as it is if the option was not given. Their messages name the option. */
int option_unsigned(const struct invocation *call, const char *name, uint64_t min, uint64_t max,
		    uint64_t *value, struct error *err);
int option_time(const struct invocation *call, const char *name, int64_t now, int64_t *value,
		struct error *err);
/* `choices` ends with NULL; `value` becomes an index in it. Letter case is ignored. */
int option_choice(const struct invocation *call, const char *name, const char *const *choices,
		  unsigned *value, struct error *err);
/* For an option that takes lists and may be repeated: sets the bit of each choice's index. */
int option_choices(const struct invocation *call, const char *name, const char *const *choices,
		   unsigned *bits, struct error *err);
/* --limit, where 0 gives SIZE_MAX. */
int option_limit(const struct invocation *call, size_t *value, struct error *err);

/*
 * Adds the keys of every --by to `grouping`, and notes them in the selection. `extras`, which ends
 * with NULL or is NULL, are the verb's own keys: each one given sets the bit of its index in
 * `ret_extras`.
 */
int option_grouping(struct invocation *call, const char *const *extras, struct grouping *grouping,
		    unsigned *ret_extras, struct error *err);

/* Fills in call->selection. A verb that `selects` gets this done; one with some such flags asks. */
int option_selection(struct invocation *call, struct error *err);

/* Whether call->store is the user's choice, and not the default. */
bool invocation_names_store(const struct invocation *call);

/* Opens what a reading verb reads. Damage that is skipped becomes a warning. */
int invocation_open_source(const struct invocation *call, struct source **ret, struct error *err);

/* Answers as a plain `pmuctl query` of call->store would. */
int report_store(struct invocation *call, struct error *err);
