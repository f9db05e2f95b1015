#include "push-settings.h"

#include "base/clock.h"
#include "base/text.h"
#include "fleet.h"

#define LABELS_MAX 32
#define LABEL_KEY_BYTES_MAX 128
#define LABEL_VALUE_BYTES_MAX 256
#define LABEL_KEY_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./"
#define RETRY_USEC_DEFAULT (10 * USEC_PER_SEC)
#define CREDENTIAL_NAME "pmud.fleet"

struct labels {
	const char *items[LABELS_MAX];
	size_t count;
};

void push_settings_deinit(struct push_settings *settings)
{
	config_deinit(&settings->config);
	buffer_deinit(&settings->labels);
}

/* As in "role=web,zone=a", which is how answers show a host's labels, or in "role=web, zone=a". */
static bool continues_after_comma(const char *value)
{
	for (const char *at = value; (at = strchr(at, ','));) {
		at += 1 + strspn(at + 1, " ");
		if (*at == '\0' || at[strspn(at, LABEL_KEY_CHARACTERS)] == '=')
			return true;
	}
	return false;
}

static int check_label(const char *label, struct error *err)
{
	size_t key = strspn(label, LABEL_KEY_CHARACTERS);
	AUTO_FREE char *escaped = must(text_escape(label, TEXT_LINE));

	if (key == 0 || label[key] != '=' || label[key + 1] == '\0')
		return error_set(
			err, -EINVAL,
			"'%s' is not a label; use KEY=VALUE, such as role=web, with a key of letters, digits and _-./",
			format_excerpt(label).text);
	if (key > LABEL_KEY_BYTES_MAX || strlen(label + key + 1) > LABEL_VALUE_BYTES_MAX)
		return error_set(
			err, -E2BIG, "'%s' is too long; a key takes %d bytes and a value %d",
			format_excerpt(label).text, LABEL_KEY_BYTES_MAX, LABEL_VALUE_BYTES_MAX);
	if (!streq(escaped, label))
		return error_set(err, -EINVAL, "'%s' has control characters, or is not UTF-8",
				 format_excerpt(label).text);
	if (continues_after_comma(label))
		return error_set(
			err, -EINVAL,
			"'%s': commas do not separate labels; use spaces in Labels=, or repeat --label",
			format_excerpt(label).text);
	return 0;
}

/* The first `overriding` labels come from flags, and take the place of a file's with their key. */
static int add_label(struct labels *labels, size_t overriding, const char *label, struct error *err)
{
	int r = check_label(label, err);

	if (r < 0)
		return r;
	for (size_t i = 0; i < labels->count; i++) {
		if (!labels_share_key(labels->items[i], label))
			continue;
		if (i < overriding || streq(labels->items[i], label))
			return 0;
		return error_set(err, -EINVAL, "'%s' and '%s' give one key two values; keep one",
				 format_excerpt(labels->items[i]).text, format_excerpt(label).text);
	}
	if (labels->count == LABELS_MAX)
		return error_set(err, -E2BIG, "A host takes at most %d labels", LABELS_MAX);
	labels->items[labels->count++] = label;
	return 0;
}

static int compare_texts(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static int read_labels(struct push_settings *settings, const struct invocation *call,
		       struct error *err)
{
	const struct word_list *configured = &settings->config.fleet.labels;
	struct labels labels = { 0 };

	for (size_t i = 0; i < call->n_options; i++)
		if (streq(call->options[i].name, "label") &&
		    add_label(&labels, 0, call->options[i].value, err) < 0)
			return error_set(err, -EINVAL, "--label: %s", err->message);
	for (size_t i = 0, given = labels.count; i < configured->count; i++) {
		if (add_label(&labels, given, configured->items[i], err) < 0) {
			config_blame(&settings->config, "Labels", configured->items[i], err);
			return -EINVAL;
		}
	}
	qsort(labels.items, labels.count, sizeof(*labels.items), compare_texts);
	for (size_t i = 0; i < labels.count; i++)
		buffer_print(&settings->labels, "%s%s", i > 0 ? "\n" : "", labels.items[i]);
	return settings->labels.failed ? error_oom(err) : 0;
}

static const char *find_credential(struct output *out)
{
	const char *folder = getenv("CREDENTIALS_DIRECTORY");
	const char *path = folder ? output_format(out, "%s/" CREDENTIAL_NAME, folder) : NULL;

	return path && access(path, F_OK) == 0 ? path : NULL;
}

/* The key's default follows $STATE_DIRECTORY, which here is the push's own and not the daemon's. */
static const char *find_store(const struct config *config, const struct invocation *call)
{
	bool configured = config_blame(config, "Path", config->store.path, &(struct error){ "" });

	return configured && !invocation_names_store(call) ? config->store.path : call->store;
}

int push_settings_read(struct push_settings *settings, const struct invocation *call,
		       struct error *err)
{
	const struct config *config = &settings->config;
	const char *retry = option_value(call, "retry-for");
	int r = config_load(option_value(call, "config"), &settings->config, err);

	if (r < 0)
		return r;
	settings->store = find_store(config, call);
	settings->address = invocation_fleet(
		call, (struct fleet_address){ config->fleet.url, config->fleet.credentials_file,
					      config->fleet.ca_file });
	if (!settings->address.credentials_file)
		settings->address.credentials_file = find_credential(call->out);
	if (!settings->address.url)
		return error_set(
			err, -EINVAL,
			"No fleet is named; give --fleet URL, or set URL= under [Fleet] in pmud.conf");
	settings->retry_usec = RETRY_USEC_DEFAULT;
	if (retry && parse_span(retry, &settings->retry_usec, err) < 0)
		return error_set(err, -EINVAL, "--retry-for: %s", err->message);
	return read_labels(settings, call, err);
}
