from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0008_trainings"),
    ]

    operations = [
        migrations.AddField(
            model_name="rollout",
            name="holder",
            field=models.UUIDField(null=True),
        ),
    ]
