from headrace import App, CompleteLater, Context, Signal, current_activity

app = App("formats")
word = Signal[str]("word")


@app.activity(task_token=True)
async def hand_out(_: None) -> str:
    current_activity().report_progress(current_activity().task_token)
    raise CompleteLater


@app.workflow
async def echo(ctx: Context, text: str) -> str:
    return text


@app.workflow
async def collect(ctx: Context, count: int) -> list[str]:
    return [await ctx.receive(word) for _ in range(count)]


@app.workflow
async def delegate(ctx: Context) -> str:
    return await ctx.call(hand_out, None)
