#include "options.h"

#include <assert.h>
#include <fcntl.h>
#include <getopt.h>
#include <strings.h>

#include "base/clock.h"
#include "base/timestamp.h"
#include "config/config.h"
#include "debuginfo/resolver.h"
#include "fleet.h"
#include "store-list.h"

#define OPTIONS_MAX 128
#define FIRST_LONG_OPTION 256 /* getopt's result for the first option: above every letter */
#define HELP_COLUMN 26

static const struct verb_option common_options[] = {
	{ "store", 0, "FILE",
	  "The store (default: $PMUD_STORE, else the service's); readers take several, or a folder" },
	{ "json", 0, NULL, "Answer in JSON; --json=pretty|short|off" },
	{ "no-pager", 0, NULL, "Do not start a pager" },
	{ "no-legend", 0, NULL, "Leave out headings and hints" },
	{ "utc", 0, NULL, "Show times in UTC" },
	{ "quiet", 'q', NULL, "Leave out warnings" },
	{ "help", 'h', NULL, "Show this help" },
	{ "version", 0, NULL, "Show the version" },
	{ 0 },
};

static const struct verb_option fleet_options[] = {
	{ "fleet", 0, "URL", "Ask the fleet whose ClickHouse is there, not a store" },
	{ "credentials", 0, "FILE", "USER:PASSWORD for it (default: $PMUD_CREDENTIALS)" },
	{ "ca-file", 0, "FILE", "Trust these authorities (default: $PMUD_CA_FILE)" },
	{ 0 },
};

static const struct verb_option selection_options[] = {
	{ "since", 'S', "TIME", "From 1h (ago), 14:00, \"yesterday 03:12\", @EPOCH" },
	{ "until", 'U', "TIME", "Up to this time" },
	{ "symbol", 0, "NAME", "This function, or a glob" },
	{ "binary", 0, "PATH", "Code in this binary: a path or a base name" },
	{ "build", 0, "ID", "Code with this build id, or a prefix of it" },
	{ "pid", 0, "LIST", "These processes, such as 1,20-29" },
	{ "tid", 0, "LIST", "These threads" },
	{ "uid", 0, "LIST", "These user ids" },
	{ "cpu", 0, "LIST", "These CPUs" },
	{ "comm", 0, "NAME", "Threads of this name" },
	{ "exe", 0, "PATH", "This program: a path or a base name" },
	{ "unit", 0, "UNIT", "This systemd unit" },
	{ "cgroup", 0, "PATH", "This cgroup and those below it" },
	{ "container", 0, "NAME", "This container, or a prefix of its id" },
	{ "pod", 0, "NAME", "This Kubernetes pod" },
	{ "namespace", 0, "NAME", "This Kubernetes namespace" },
	{ "host", 0, "NAME", "This host, or a glob" },
	{ "hostname", 0, "NAME", "The same" },
	{ "label", 0, "KEY=VALUE", "Hosts of a fleet with this label; the value may be a glob" },
	{ "mode", 0, "MODE", "user or kernel" },
	{ "event", 0, "NAME", "This event; the PMU and modifiers are optional" },
	{ "idle", 0, NULL, "Also the idle loop, which imports keep" },
	{ "precise", 0, NULL, "Only samples whose address is exact" },
	{ "inline", 0, NULL, "Count inlined calls as frames" },
	{ "symfs", 0, "DIR", "Look for binaries, debug files and sources under DIR too" },
	{ 0 },
};

static const struct verb_option *find_option(const struct verb_option *options, const char *name)
{
	for (; options && options->name; options++)
		if (streq(options->name, name))
			return options;
	return NULL;
}

/* ---- Help ---- */

static void describe_options(struct output *out, const char *title,
			     const struct verb_option *options)
{
	if (!options)
		return;
	output_newline(out);
	output_line(out, STYLE_HEADING, "%s", title);
	for (; options->name; options++) {
		const char *flag =
			output_format(out, "  %c%c --%s %s", options->letter ? '-' : ' ',
				      options->letter ?: ' ', options->name, options->value ?: "");

		output_line(out, STYLE_PLAIN, "%-*s %s", HELP_COLUMN - 1, flag, options->help);
	}
}

static void describe_verb(struct output *out, const struct verb *verb)
{
	output_line(out, STYLE_PLAIN, "pmuctl %s [OPTIONS]%s%s", verb->name, verb->usage ? " " : "",
		    verb->usage ?: "");
	output_newline(out);
	output_line(out, STYLE_STRONG, "%s.", verb->summary);
	describe_options(out, "Options:", verb->options);
	if (verb->selects)
		describe_options(out, "Selection (a repeated flag means OR, different flags AND):",
				 selection_options);
	if (verb->reads_fleet)
		describe_options(out, "Fleet:", fleet_options);
	describe_options(out, "Options of every verb:", common_options);
}

static void describe_program(struct output *out, const struct verb *const *verbs)
{
	output_line(out, STYLE_PLAIN, "pmuctl [OPTIONS] [VERB]");
	output_newline(out);
	output_line(out, STYLE_STRONG, "Show where the CPU time went.");
	output_newline(out);
	output_line(out, STYLE_HEADING, "Verbs:");
	for (size_t i = 0; verbs[i]; i++)
		output_line(out, STYLE_PLAIN, "  %-10s %s%s", verbs[i]->name, verbs[i]->summary,
			    i == 0 ? " (default)" : "");
	describe_options(out, "Options of every verb:", common_options);
	output_newline(out);
	output_line(out, STYLE_PLAIN, "Try: pmuctl query --since 1h");
	output_line(out, STYLE_PLAIN, "'pmuctl VERB --help' lists a verb's own options.");
}

/* ---- Splitting the words ---- */

/* Options may come before their verb, so getopt is told those of all verbs. */
struct syntax {
	struct option options[OPTIONS_MAX + 1];
	char letters[OPTIONS_MAX];
	char shorts[2 * OPTIONS_MAX + 3];
	size_t count;
};

static void syntax_add(struct syntax *syntax, const struct verb_option *options)
{
	for (; options && options->name; options++) {
		int has_value = options->value ? required_argument : no_argument;
		size_t i = 0;

		while (i < syntax->count && !streq(syntax->options[i].name, options->name))
			i++;
		if (i == OPTIONS_MAX)
			abort();
		syntax->count = MAX(syntax->count, i + 1);
		syntax->options[i] = (struct option){
			.name = options->name,
			.has_arg = streq(options->name, "json") ? optional_argument : has_value,
			.val = FIRST_LONG_OPTION + i,
		};
		if (options->letter && !syntax->letters[i]) {
			syntax->letters[i] = options->letter;
			sprintf(strchr(syntax->shorts, '\0'), "%c%s", options->letter,
				options->value ? ":" : "");
		}
	}
}

static const char *syntax_name(const struct syntax *syntax, int code)
{
	for (size_t i = 0; i < syntax->count; i++)
		if (code == syntax->options[i].val || code == syntax->letters[i])
			return syntax->options[i].name;
	return "";
}

static int refuse_option(const struct syntax *syntax, int code, const char *word,
			 const struct verb *verb, struct error *err)
{
	const char letter[] = { '-', optopt, '\0' };

	if (code == ':')
		return error_set(err, -EINVAL, "--%s needs a value", syntax_name(syntax, optopt));
	if (optopt >= FIRST_LONG_OPTION)
		return error_set(err, -EINVAL, "--%s takes no value", syntax_name(syntax, optopt));
	return error_set(err, -EINVAL, "Unknown option '%s'; see 'pmuctl %s%s--help'",
			 format_excerpt(optopt ? letter : word).text, verb ? verb->name : "",
			 verb ? " " : "");
}

static int take_word(struct invocation *call, const struct verb *const *verbs, char *word,
		     struct error *err)
{
	const char *names = "";

	if (call->verb) {
		call->arguments[call->n_arguments++] = word;
		return 0;
	}
	for (; *verbs; verbs++) {
		if (streq((*verbs)->name, word)) {
			call->verb = *verbs;
			return 0;
		}
		names = output_format(call->out, "%s%s%s", names, names[0] ? ", " : "",
				      (*verbs)->name);
	}
	return error_set(err, -EINVAL, "Unknown verb '%s'; use one of %s",
			 format_excerpt(word).text, names);
}

static int split_words(struct invocation *call, const struct verb *const *verbs, int argc,
		       char **argv, struct error *err)
{
	struct syntax syntax = { .shorts = "-:" };
	int code, r = 0;

	syntax_add(&syntax, common_options);
	syntax_add(&syntax, selection_options);
	syntax_add(&syntax, fleet_options);
	for (size_t i = 0; verbs[i]; i++)
		syntax_add(&syntax, verbs[i]->options);
	while (r >= 0 && !(call->verb && call->verb->runs_command && call->n_arguments > 0) &&
	       (code = getopt_long(argc, argv, syntax.shorts, syntax.options, NULL)) != -1) {
		if (code == '?' || code == ':')
			return refuse_option(&syntax, code, argv[optind - 1], call->verb, err);
		if (code == 1)
			r = take_word(call, verbs, optarg, err);
		else
			call->options[call->n_options++] =
				(struct given_option){ syntax_name(&syntax, code), optarg ?: "" };
	}
	while (r >= 0 && optind < argc)
		r = take_word(call, verbs, argv[optind++], err);
	return r;
}

/* ---- Giving them meaning ---- */

static int blame_option(const char *name, int r, struct error *err)
{
	return r < 0 ? error_set(err, r, "--%s: %s", name, err->message) : 0;
}

static bool reads_stores(const struct verb *verb)
{
	return verb->selects || verb == &verb_status || verb == &verb_counters || verb == &verb_web;
}

static int check_usage(const struct invocation *call, struct error *err)
{
	const struct verb *verb = call->verb;
	size_t stores = 0;

	for (size_t i = 0; i < call->n_options; i++) {
		const char *name = call->options[i].name;

		if (streq(name, "store") && ++stores > 1 && !reads_stores(verb))
			return error_set(err, -EINVAL, "'%s' works on one store; give --store once",
					 verb->name);
		if (!find_option(common_options, name) && !find_option(verb->options, name) &&
		    !(verb->selects && find_option(selection_options, name)) &&
		    !(verb->reads_fleet && find_option(fleet_options, name)))
			return error_set(err, -EINVAL,
					 "--%s does not apply to '%s'; see 'pmuctl --help'", name,
					 verb->name);
	}
	if (call->n_arguments > verb->max_arguments)
		return error_set(err, -EINVAL, "Unexpected argument '%s'; see 'pmuctl %s --help'",
				 format_excerpt(call->arguments[verb->max_arguments]).text,
				 verb->name);
	if (call->n_arguments < verb->min_arguments)
		return error_set(err, -EINVAL, "An argument is missing: pmuctl %s %s", verb->name,
				 verb->usage);
	return 0;
}

int option_time(const struct invocation *call, const char *name, int64_t now, int64_t *value,
		struct error *err)
{
	const char *text = option_value(call, name);

	return text ? blame_option(name, parse_timestamp(text, now, value, err), err) : 0;
}

/* The store has paths as the kernel resolved them; one from another machine counts as written. */
static int add_filter(struct invocation *call, enum key key, const char *value, struct error *err)
{
	bool is_path = (key == KEY_EXE || key == KEY_BINARY) && strchr(value, '/');
	AUTO_FREE char *resolved = is_path ? realpath(value, NULL) : NULL;
	int r = selection_add(&call->selection, key, value, err);

	if (r < 0 || !resolved || streq(resolved, value))
		return r;
	return selection_add(&call->selection, key, output_format(call->out, "%s", resolved), err);
}

int option_selection(struct invocation *call, struct error *err)
{
	struct selection *selection = &call->selection;
	int64_t now = wall_usec();
	int r = option_time(call, "since", now, &selection->since, err);

	if (r >= 0)
		r = option_time(call, "until", now, &selection->until, err);
	if (r >= 0 && selection->since >= selection->until)
		return error_set(err, -EINVAL, "--since must be earlier than --until");
	for (size_t i = 0; i < call->n_options; i++) {
		const struct given_option *option = &call->options[i];

		for (enum key key = 0; key < N_KEYS && r >= 0; key++)
			if (streq(option->name, key_name(key)))
				r = blame_option(option->name,
						 add_filter(call, key, option->value, err), err);
	}
	selection->idle = option_value(call, "idle");
	selection->precise = option_value(call, "precise");
	selection->inlined = option_value(call, "inline");
	return r;
}

static int read_common(struct invocation *call, struct error *err)
{
	static const char *const modes[] = { "off", "short", "pretty", NULL };
	const char *json = option_value(call, "json"), *inherited = getenv("PMUD_STORE");
	struct output *out = call->out;
	unsigned mode = !json ? JSON_OFF : isatty(STDOUT_FILENO) ? JSON_PRETTY : JSON_SHORT;
	int r = json && json[0] ? option_choice(call, "json", modes, &mode, err) : 0;

	out->json_mode = mode;
	out->legend = !option_value(call, "no-legend");
	out->utc = option_value(call, "utc");
	out->quiet = option_value(call, "quiet");
	call->store = option_value(call, "store")
			      ?: inherited && inherited[0] ? inherited
							   : STORE_DEFAULT_PATH;
	if (call->store[0] == '\0')
		return error_set(err, -EINVAL, "--store: The value is empty");
	return r;
}

static void tell_at_once(void *userdata, const char *message)
{
	struct output *out = userdata;

	if (!out->quiet)
		output_diagnose(message);
}

static int make_resolver(struct invocation *call, struct error *err)
{
	CLEANUP(config_deinit) struct config defaults = { 0 };
	struct resolver_options options = {
		.symfs = option_value(call, "symfs"),
		.warnings = call->out->notifier,
		.progress = { tell_at_once, call->out },
	};
	AUTO_CLOSE int folder =
		options.symfs ? open(options.symfs, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;

	if (options.symfs && folder < 0)
		return error_set(err, negative_errno(), "--symfs %s: %m", options.symfs);

	int r = config_init(&defaults, err);

	if (r < 0)
		return r;
	if (defaults.symbols.cache_directory[0] != '\0')
		options.cache_directory = defaults.symbols.cache_directory;
	call->selection.resolver = must(resolver_new(&options));
	return 0;
}

int invocation_parse(struct invocation *call, const struct verb *const *verbs, int argc,
		     char **argv, struct error *err)
{
	size_t most_options = 1;
	int r;

	/* One word may hold an option in each letter. */
	for (int i = 0; i < argc; i++)
		most_options += strlen(argv[i]);
	call->arguments = must(calloc(argc + 1, sizeof(*call->arguments)));
	call->options = must(calloc(most_options, sizeof(*call->options)));
	r = split_words(call, verbs, argc, argv, err);
	if (r < 0)
		return r;
	call->out->pager = !option_value(call, "no-pager");
	if (option_value(call, "version")) {
		output_line(call->out, STYLE_PLAIN, "pmuctl " PMUD_VERSION);
		return 0;
	}
	if (!call->verb && option_value(call, "help")) {
		describe_program(call->out, verbs);
		return 0;
	}
	call->verb = call->verb ?: verbs[0];
	assert(call->verb);
	if (option_value(call, "help")) {
		describe_verb(call->out, call->verb);
		return 0;
	}
	r = check_usage(call, err);
	if (r >= 0)
		r = read_common(call, err);
	if (r >= 0 && call->verb->reads_fleet)
		r = fleet_check_options(call, err);
	if (r >= 0 && call->verb->selects)
		r = option_selection(call, err);
	if (r >= 0 && (call->verb->selects || call->verb->runs_command))
		r = make_resolver(call, err);
	return r < 0 ? r : 1;
}

void invocation_deinit(struct invocation *call)
{
	if (call->selection.resolver)
		resolver_free(call->selection.resolver);
	selection_deinit(&call->selection);
	free(call->arguments);
	free(call->options);
}

/* ---- For verbs ---- */

const char *option_value(const struct invocation *call, const char *name)
{
	for (size_t i = call->n_options; i > 0; i--)
		if (streq(call->options[i - 1].name, name))
			return call->options[i - 1].value;
	return NULL;
}

int option_unsigned(const struct invocation *call, const char *name, uint64_t min, uint64_t max,
		    uint64_t *value, struct error *err)
{
	const char *text = option_value(call, name);

	return text ? blame_option(name, parse_unsigned(text, min, max, value, err), err) : 0;
}

static int choose(struct output *out, const char *name, const char *text,
		  const char *const *choices, struct error *err)
{
	const char *list = "";

	for (int i = 0; choices[i]; i++) {
		if (strcasecmp(text, choices[i]) == 0)
			return i;
		list = output_format(out, "%s%s%s", list,
				     i == 0           ? ""
				     : choices[i + 1] ? ", "
						      : " or ",
				     choices[i]);
	}
	return error_set(err, -EINVAL, "--%s: Unknown value '%s'; use %s", name,
			 format_excerpt(text).text, list);
}

int option_choice(const struct invocation *call, const char *name, const char *const *choices,
		  unsigned *value, struct error *err)
{
	const char *text = option_value(call, name);
	int r = text ? choose(call->out, name, text, choices, err) : 0;

	if (text && r >= 0)
		*value = r;
	return MIN(r, 0);
}

int option_choices(const struct invocation *call, const char *name, const char *const *choices,
		   unsigned *bits, struct error *err)
{
	for (size_t i = 0; i < call->n_options; i++) {
		AUTO_FREE char *list = must(strdup(call->options[i].value));

		for (char *rest = streq(call->options[i].name, name) ? list : NULL; rest;) {
			int r;

			rest += strspn(rest, " ");
			r = choose(call->out, name, strsep(&rest, ","), choices, err);
			if (r < 0)
				return r;
			*bits |= 1U << r;
		}
	}
	return 0;
}

int option_limit(const struct invocation *call, size_t *value, struct error *err)
{
	uint64_t limit = *value;
	int r = option_unsigned(call, "limit", 0, UINT32_MAX, &limit, err);

	*value = limit > 0 ? limit : SIZE_MAX;
	return r;
}

/* Cuts "label=KEY" down to "label", and notes the KEY. */
static int take_label(struct invocation *call, const struct grouping *grouping, char *word,
		      struct error *err)
{
	const char *earlier = call->selection.grouped_label, *key = NULL;
	char *end = strchrnul(word, '=');
	size_t length = strlen(key_name(KEY_LABEL));

	if (end != word + length || strncasecmp(word, key_name(KEY_LABEL), length) != 0)
		return 0;
	if (*end == '=')
		key = output_format(call->out, "%s", end + 1);
	*end = '\0';
	if (key && (key[0] == '\0' || strchr(key, '=')))
		return error_set(err, -EINVAL, "--by: Name just the label's key, as in label=role");
	if (grouping_has(grouping, KEY_LABEL) && !streq(key ?: "", earlier ?: ""))
		return error_set(err, -EINVAL,
				 "--by takes one label; a plain 'label' groups by all of them");
	call->selection.grouped_label = key;
	return 0;
}

int option_grouping(struct invocation *call, const char *const *extras, struct grouping *grouping,
		    unsigned *ret_extras, struct error *err)
{
	const char *choices[N_KEYS + 32 + 1] = { 0 };
	unsigned given = 0;
	int r = 0;

	for (enum key key = 0; key < N_KEYS; key++)
		choices[key] = key_name(key);
	for (size_t i = 0; extras && extras[i]; i++)
		choices[N_KEYS + i] = extras[i];
	for (size_t i = 0; i < call->n_options && r >= 0; i++) {
		AUTO_FREE char *list = must(strdup(call->options[i].value));
		char *rest = streq(call->options[i].name, "by") ? list : NULL;

		while (rest && r >= 0) {
			char *word = strsep(&rest, ",");

			word += strspn(word, " ");
			r = take_label(call, grouping, word, err)
				    ?: choose(call->out, "by", word, choices, err);
			if (r >= N_KEYS)
				given |= 1U << (r - N_KEYS);
			else if (r >= 0)
				r = grouping_add(grouping, r, err);
		}
	}
	for (size_t i = 0; i < grouping->count; i++)
		call->selection.grouped |= KEY_BIT(grouping->keys[i]);
	if (r >= 0 && ret_extras)
		*ret_extras = given;
	return MIN(r, 0);
}

bool invocation_names_store(const struct invocation *call)
{
	const char *inherited = getenv("PMUD_STORE");

	return option_value(call, "store") || (inherited && inherited[0]);
}

int invocation_open_source(const struct invocation *call, struct source **ret, struct error *err)
{
	if (call->verb->reads_fleet && option_value(call, "fleet"))
		return fleet_open(call, ret, err);
	if (reads_stores(call->verb))
		return store_list_open(call, "store", ret, err);
	return source_open_store(call->store, &call->out->notifier, ret, err);
}
