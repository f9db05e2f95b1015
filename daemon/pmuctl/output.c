#include "output.h"

#include <pthread.h>
#include <stdarg.h>

#include "base/text.h"
#include "json.h"

#define WARNINGS_MAX 100

/* Formats the calling function's arguments into a string that the caller frees. */
#define FORMAT_ARGUMENTS(format)                                     \
	({                                                           \
		va_list arguments_;                                  \
		char *text_;                                         \
		va_start(arguments_, format);                        \
		int length_ = vasprintf(&text_, format, arguments_); \
		va_end(arguments_);                                  \
		must(length_ >= 0 ? text_ : NULL);                   \
	})

void *must(void *allocated)
{
	if (allocated)
		return allocated;
	fputs("Out of memory\n", stderr);
	exit(EXIT_FAILURE);
}

static void warn_of_notice(void *userdata, const char *message)
{
	output_warn(userdata, "%s", message);
}

void output_init(struct output *out)
{
	*out = (struct output){
		.terminal = terminal_detect(),
		.json = must(json_object_new_object()),
		.warnings = must(json_object_new_array()),
		.notifier = { .notify = warn_of_notice, .userdata = out },
	};
	out->stream = must(open_memstream(&out->text, &out->size));
	json_set_count(out->json, "version", 1);
}

void output_deinit(struct output *out)
{
	fclose(out->stream);
	free(out->text);
	json_object_put(out->json);
	json_object_put(out->warnings);
	arena_deinit(&out->strings);
}

static const char *keep(struct output *out, const char *text)
{
	return must(arena_copy(&out->strings, text, strlen(text)));
}

const char *output_format(struct output *out, const char *format, ...)
{
	AUTO_FREE char *text = FORMAT_ARGUMENTS(format);

	return keep(out, text);
}

const char *output_fit(struct output *out, const char *text, size_t columns)
{
	AUTO_FREE char *escaped = must(text_escape(text, TEXT_LINE));
	const char *ellipsis = output_glyph(out, "…", "...");
	size_t room = columns - MIN(columns, text_columns(ellipsis));

	if (text_columns(escaped) <= columns)
		return keep(out, escaped);
	return output_format(out, "%.*s%s", (int)text_prefix_size(escaped, room), escaped,
			     ellipsis);
}

void output_diagnose(const char *message)
{
	AUTO_FREE char *line = must(text_escape(message, TEXT_LINE));

	fprintf(stderr, "%s\n", line);
}

static void add_warning(json_object *warnings, const char *line)
{
	size_t count = json_object_array_length(warnings);

	if (count >= WARNINGS_MAX)
		line = "More warnings are left out.";
	for (size_t i = 0; i < count; i++)
		if (streq(json_object_get_string(json_object_array_get_idx(warnings, i)), line))
			return;
	json_append_text(warnings, line);
}

void output_warn(struct output *out, const char *format, ...)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	AUTO_FREE char *text = FORMAT_ARGUMENTS(format);
	AUTO_FREE char *line = must(text_escape(text, TEXT_LINE));

	pthread_mutex_lock(&lock);
	add_warning(out->warnings, line);
	pthread_mutex_unlock(&lock);
}

static void write_styled(struct output *out, enum style style, const char *text)
{
	static const char *const codes[] = {
		[STYLE_STRONG] = "1", [STYLE_HEADING] = "4", [STYLE_FAINT] = "2",
		[STYLE_GOOD] = "32",  [STYLE_BAD] = "1;31",  [STYLE_CHART] = "36",
	};
	AUTO_FREE char *escaped = must(text_escape(text, TEXT_LINE));

	if (out->terminal.colour && style != STYLE_PLAIN && escaped[0] != '\0')
		fprintf(out->stream, "\033[%sm%s\033[0m", codes[style], escaped);
	else
		fputs(escaped, out->stream);
}

void output_print(struct output *out, enum style style, const char *format, ...)
{
	AUTO_FREE char *text = FORMAT_ARGUMENTS(format);

	write_styled(out, style, text);
}

void output_line(struct output *out, enum style style, const char *format, ...)
{
	AUTO_FREE char *text = FORMAT_ARGUMENTS(format);

	write_styled(out, style, text);
	output_newline(out);
}

void output_newline(struct output *out)
{
	fputc('\n', out->stream);
}

void output_paragraph(struct output *out, enum style style, unsigned indent, const char *text)
{
	const char *rest = output_fit(out, text, SIZE_MAX);

	for (unsigned margin = 0; rest[0] != '\0'; margin = indent) {
		size_t size = text_prefix_size(rest, out->terminal.columns - margin);

		if (rest[size] != '\0') {
			const char *space = memrchr(rest, ' ', size + 1);

			if (space && space > rest + indent - margin)
				size = space - rest;
		}

		const char *next = rest + size + strspn(rest + size, " ");

		while (size > 0 && rest[size - 1] == ' ')
			size--;
		output_line(out, style, "%*s%.*s", margin, "", (int)size, rest);
		rest = next;
	}
}

int output_json_flags(const struct output *out)
{
	return JSON_C_TO_STRING_NOSLASHESCAPE |
	       (out->json_mode == JSON_PRETTY ? JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED
					      : 0);
}

static void replace_text_with_json(struct output *out)
{
	json_set(out->json, "warnings", json_object_get(out->warnings));
	rewind(out->stream);
	fputs(must((void *)json_object_to_json_string_ext(out->json, output_json_flags(out))),
	      out->stream);
	output_newline(out);
}

int output_finish(struct output *out, struct error *err)
{
	int r;

	if (out->json_mode != JSON_OFF && !ferror(out->stream))
		replace_text_with_json(out);
	if (fflush(out->stream) != 0 || ferror(out->stream))
		return error_oom(err);
	r = terminal_show(&out->terminal, out->text, out->size, out->pager);
	if (r < 0)
		return error_set(err, r, "Cannot write to standard output: %s%s%s", strerror(-r),
				 out->done ? ". " : "", out->done ?: "");
	for (size_t i = 0; i < json_object_array_length(out->warnings) && !out->quiet; i++)
		output_diagnose(
			json_object_get_string(json_object_array_get_idx(out->warnings, i)));
	return 0;
}
