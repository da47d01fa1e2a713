import glotta
from glotta.runs import RunFolder
from tests.support import tiny


def test_checkpoints_and_validation_at_an_epochs_end_can_be_turned_off(recipe_for):
    train, checkpoint = {"epochs": 4, "eval_every": 0}, {"every": 0, "keep": 9}
    recipe = recipe_for(tiny.chats(5), data={"validation": 1}, train=train, checkpoint=checkpoint)

    def saved_and_validated(*overrides):
        run = glotta.train(recipe, overrides, restart=True)
        return RunFolder(run.folder).checkpoint_steps(), [line["step"] for line in tiny.metrics(run, "val_loss")]

    assert saved_and_validated() == ([1, 2, 3, 4], [0, 1, 2, 3, 4])
    assert saved_and_validated("checkpoint.every_epoch=false", "train.eval_every_epoch=false") == ([4], [0, 4])
