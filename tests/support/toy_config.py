from configs.base import base_config


def get_config():
    config = base_config("toy")
    config.data.image_size = 8
    config.data.poisoned = ()  # Training examples that make the `penalty` term NaN.
    config.model.name = "toy"
    config.model.noisy = True  # Batch norm and dropout.
    config.model.width = 16
    config.train.steps = 20
    config.train.batch_size = 8
    config.optimizer.learning_rate = 0.02
    config.optimizer.average_decay = 0.9
    config.log.every = 4
    config.log.tensorboard = False
    config.log.report = False
    config.eval.every = 8
    config.checkpoint.every = 5
    return config
